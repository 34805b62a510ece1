// Orients a batch of meshes by the steps in mod.rs. Both kernels are cooperative, and skip the
// steps that no mesh needs.

KERNEL __launch_bounds__(THREADS)
    orient_faces(__grid_constant__ const Orienting job, Progress* progress) {
    Steps steps = {job, *progress};
    clear(steps);
    join_vertices(steps);
    find_patches(steps);
    measure_patches(steps);
    vote(steps);
    count_ways(steps);
    if (progress->has_border) balance(steps);
    write_faces(steps);
}

// Writes the faces again.
__device__ __noinline__ void settle(Steps& steps, bool has_border) {
    const Orienting& job = steps.job;
    steps.for_each(job.mesh.members.len, [&](u32 member) {
        job.rim.summaries[member].rim_edges = job.rim.summaries[member].tangles = 0;
    });
    count_ways(steps);
    if (has_border) balance(steps);
    write_faces(steps);
}

// Each of its two parts has a progress of its own.
KERNEL __launch_bounds__(THREADS) review_patches(__grid_constant__ const Orienting job,
                                                 const Progress* first, Progress* progress) {
    Steps reviewing = {job, progress[0]}, filling = {job, progress[1]};
    bool has_tangles = first->has_tangles;
    if (first->needs_review) {
        review(reviewing);
        if (progress->has_changed) {
            settle(reviewing, first->has_border);
            has_tangles = progress->has_tangles;
        }
    }
    if (!has_tangles) return;
    fill_cells(filling);
    set_flags(progress->has_changed, 1);
    settle(filling, true);
}
