// A thread owns a query.

KERNEL __launch_bounds__(THREADS)
    wind(__grid_constant__ const Probing probing, u32 is_for_signs, f32 radii, f32* values) {
    if (thread_index() >= probing.rows) return;
    const Probe probe(probing);
    const f32 number =
        probe.is_good ? winding_number(probing.mesh, probe.root, probe.point, radii) : 0;
    if (!is_for_signs) {
        values[probe.row] = number;
    } else if (fabsf(number) > 0.5f) {
        values[probe.row] = -values[probe.row];
    }
}
