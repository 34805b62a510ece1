// A thread owns a probe.

KERNEL contact_gradients(__grid_constant__ const Probing probing, DeviceBackward backward,
                         u32* bad_face) {
    if (thread_index() >= probing.rows) return;
    const DeviceMesh& mesh = probing.mesh;
    const Probe probe(probing);
    const i64 face = backward.faces[probe.row];
    const bool touches = u64(face) < rows_in(mesh.members, probe.member);
    if (!touches && face != -1) raise(bad_face);

    float3 gradient = {};
    const f32 reach = touches ? backward.lengths[probe.row] : 0;
    if (touches && probe.is_good) {
        const Array<u32, 3> rows = mesh.corners[first_row(mesh.members, probe.member) + face];
        const Corners at = {xyz(mesh.vertices[rows[0]]), xyz(mesh.vertices[rows[1]]),
                            xyz(mesh.vertices[rows[2]])};
        const Array<f32, 3> weights = array(load_row(backward.barycentric, probe.row));
        const float3 way =
            probing.directions ? flux_of(at) : narrowed(precise_spot(at, probe.point).rest);
        const f32 rate =
            probing.directions ? -dot(way, probe.direction) : copysignf(length(way), reach);
        if (rate != 0) gradient = way * (backward.upstream[probe.row] / rate);
#pragma unroll
        for (u32 i = 0; i < DIMENSIONS * DIMENSIONS; ++i) {
            const u32 corner = i / DIMENSIONS, axis = i % DIMENSIONS;
            atomicAdd(backward.vertices + u64(rows[corner]) * DIMENSIONS + axis,
                      -weights[corner] * array(gradient)[axis]);
        }
    }
    store_row(backward.probes, probe.row, gradient);
    if (probing.directions) store_row(backward.directions, probe.row, gradient * reach);
}
