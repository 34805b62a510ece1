// A thread owns a vertex, which slides along its edge as the values at the ends change.

KERNEL value_gradients(const Crossing* edges, u64 len, const Placement* placements,
                       const f32* values, f32 level, const Array<f32, 3>* upstream, f32* sums) {
    if (thread_index() >= len) return;
    const Crossing edge = edges[thread_index()];
    const float3 step = narrowed(xyz(placements[edge.member].steps[edge.axis]));
    const f32 from = values[edge.rows[0]], to = values[edge.rows[1]];
    const f32 gradient = dot(step, xyz(upstream[thread_index()])) / (from - to),
              share = (level - from) / (to - from);
    atomicAdd(sums + edge.rows[0], gradient * (1 - share));
    atomicAdd(sums + edge.rows[1], gradient * share);
}
