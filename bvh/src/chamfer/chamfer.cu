// One direction of the chamfer distance, and its gradient.

// A block owns a member, and adds in a fixed order.
KERNEL average(Members members, const f32* distances, u32 side, Array<f32, 2>* means) {
    const u32 rows = rows_in(members, blockIdx.x);
    distances += first_row(members, blockIdx.x);
    f64 sum = 0;
#pragma unroll 4
    for (u32 row = threadIdx.x; row < rows; row += blockDim.x) sum += __ldg(distances + row);
    sum = block_prefix_sum(sum).total;
    if (threadIdx.x == 0) means[blockIdx.x][side] = sum / max(rows, 1u);
}

// A thread owns a point, and gives its nearest the opposite of its own gradient.
KERNEL pair_gradients(Points own, const f32* other, const u32* nearest,
                      const Array<f32, 2>* upstream, u32 side, f32* for_own, f32* for_other) {
    const u64 row = thread_index();
    if (row >= own.rows) return;
    const u32 member = member_holding(own.members, row);
    const f32 scale = 2 * upstream[member][side] / rows_in(own.members, member);
    for (u32 axis = 0; axis < own.dimensions; ++axis) {
        const u64 from = row * own.dimensions + axis,
                  to = u64(nearest[row]) * own.dimensions + axis;
        const f32 gradient = scale * (own.coordinates[from] - other[to]);
        for_own[from] += gradient;
        atomicAdd(for_other + to, -gradient);
    }
}
