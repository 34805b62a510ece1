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

// A patch that is alone bounds the same solid either way.
__device__ bool is_reviewed(const Patch& patch, const Summary& summary) {
    return summary.patches > 1 && (summary.flags & IS_INSIDE_OUT || patch.flags & IS_SURPLUS);
}

// Looks at both sides of a face, near one of its corners.
__device__ void probe(const Steps& steps, u32 row, u32 corner, Patch& patch) {
    const DeviceMesh& mesh = steps.job.mesh;
    const Corners at = corners_at(mesh, mesh.corners[row]);
    const float3 flux = flux_of(at), near = corner == 0 ? at[0] : corner == 1 ? at[1] : at[2];
    const f32 area = norm3df(flux.x, flux.y, flux.z);
    if (!(area > 1e-30f)) return;
    const float3 point = near * 0.85f + (at[0] + at[1] + at[2]) * 0.05f;
    const float3 step = flux * (fmaxf(most(abs(point)), sqrtf(area)) * SLACK / area);
    const u32 root = root_of(mesh, steps.member_of(row));
    f32 sides[2] = {};
#pragma unroll 1
    for (u32 side = 0; side < (patch.flags & IS_SURPLUS ? 2 : 1); ++side)
        sides[side] = winding_number(mesh, root, side ? point - step : point + step);

    // The rest of the mesh gives a half on a solid's boundary, and a whole number on a wall.
    const auto [front, back] = sides;
    const f32 of_rest = (front + back) / 2;
    const bool is_walled = front * back > 0 && fminf(fabsf(front), fabsf(back)) > 0.4f &&
                           fabsf(of_rest - rintf(of_rest)) < 0.25f;
    atomicAdd(&patch.probes, 1);
    if (front < -0.5f) atomicAdd(&patch.inverted, 1);
    if (is_walled) atomicAdd(&patch.walled, 1);
}

__device__ void review(Steps& steps) {
    const Orienting& job = steps.job;
    steps.for_each(3 * steps.len, [&](u32 corner) {
        const u32 row = corner / 3;
        if (job.faces[row].way == 0 || !(steps.summary_of(row).patches > 1)) return;
        Patch& patch = job.patches[steps.standing_of(row).patch];
        const u32 index = row - first_row(job.mesh.members, steps.member_of(row));
        const bool is_drawn = scrambled(index) % (patch.faces / REVIEWED_FACES + 1) == 0;
        if (is_drawn && is_reviewed(patch, steps.summary_of(row)))
            probe(steps, row, corner % 3, patch);
    });
    steps.barrier.wait();

    steps.step_by_patch([&](u32, Patch& patch, const Summary& summary) {
        if (patch.probes == 0) return;
        // A cavity has nothing negative in front of it. A part that lies wholly in a negative one
        // is that one's cavity, and turns with it.
        const u32 least_inverted = !(patch.flags & IS_INSIDE_OUT) ? patch.probes
                                   : patch.flags & HAS_FREE_EDGE  ? (patch.probes + 3) / 4
                                                                  : 1;
        const bool turns = summary.flags & IS_INSIDE_OUT && patch.inverted >= least_inverted;
        const bool leaves = patch.walled == patch.probes;
        if (!turns && !leaves) return;
        patch.way = leaves ? 0 : -patch.way;
        set_flags(steps.progress.has_changed, 1);
    });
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
