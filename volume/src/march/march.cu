// The voxels or the samples that rays meet. A thread owns a ray, and walks it twice: to count, and
// to write. Both walks must agree, so each product that could be fused is written out.

// Some entries in one voxel. Those after the first follow it by the step.
struct Run {
    u32 count;
    i64 row;
    f32 t, length;
    Array<f32, 2> span;
};

struct Marcher : Stepper {
    const Tree tree;
    const UpperNode* upper;
    const LowerNode* lower;
    const Leaf* leaf;

    // After the `changed` bits of the cell's coordinates have.
    __device__ void look_around(u32 changed) {
        if (changed >> LEAF_LOG2 == 0) return;
        const Coord here = voxel();
        if (changed >> UPPER_SPAN) upper = tree.find_upper(here >> UPPER_SPAN);
        if (changed >> LOWER_SPAN) lower = child_of(upper, here >> LOWER_SPAN);
        leaf = child_of(lower, here >> LEAF_LOG2);
        span = leaf ? 0 : lower ? LEAF_LOG2 : upper ? LOWER_SPAN : UPPER_SPAN;
    }
};

// Calls `visit(run)` until that is false. Returns whether the ray is a good one.
template <class Visit>
__device__ bool for_each_run(const Job& job, u64 row, Visit visit) {
    GivenRay ray = {job.rays, row};
    const f32 jitter = job.jitter ? job.jitter[row] : 0.5f;
    if (!ray.is_finite() || !(jitter >= 0 && jitter <= 1)) return false;
    double3 origin, way;
    Stretch stretch;
    if (!ray.aim(origin, way, stretch)) return true;
    const f64 speed = ray.speed, world_length = length(ray.direction), t_min = job.rays.range[0];
    if (IS_SAMPLED && speed * job.step < FINEST_STEP) return false;
    Marcher marcher = {{}, Tree(job.batch, ray.member)};
    if (!marcher.aim_at_voxels(origin + double3{0.5, 0.5, 0.5}, way,
                               marcher.tree.member->census.bounds, stretch))
        return true;

    // From a time within a leg to t, or to samples, which count from the last one before the leg.
    const f32 rate = 1 / (IS_SAMPLED ? speed * job.step : speed);
    const f32 unit_length = IS_SAMPLED ? job.step * world_length : world_length / speed;
    f32 phase;
    i64 before, next_sample = 0;
    const auto start_leg = [&](f64 leg) {
        const f64 exact = IS_SAMPLED ? (leg / speed - t_min) / job.step - jitter : leg / speed;
        before = IS_SAMPLED ? __double2ll_rd(exact) : 0;
        phase = exact - before;
    };
    const auto step = [&](f32 from, f32 to) {
        const i64 row = from < to ? marcher.tree.row_in(marcher.leaf, marcher.voxel()) : -1;
        if (row < 0) return true;
        const f32 enters = fmaf(from, rate, phase), leaves = fmaf(to, rate, phase);
        if (!IS_SAMPLED)
            return visit(
                Run{1, row, 0.5f * (enters + leaves), (to - from) * unit_length, {enters, leaves}});
        const i64 first = max(before + __float2ll_ru(enters), next_sample),
                  end = before + __float2ll_ru(leaves);
        if (first >= end) return true;
        next_sample = end;
        return visit(Run{u32(end - first), row, f32(fma(first + f64(jitter), job.step, t_min)),
                         unit_length});
    };
    marcher.walk(stretch, [&](u32 changed) { marcher.look_around(changed); }, start_leg, step);
    return true;
}

KERNEL __launch_bounds__(THREADS)
    count_entries(__grid_constant__ const Job job, u64* counts, u32* alarm) {
    if (thread_index() >= job.len) return;
    u64 count = 0;
    if (!for_each_run(job, thread_index(),
                      [&](const Run& run) { return count += run.count, true; }))
        raise(alarm);
    counts[thread_index()] = count;
}

inline __device__ void store_entry(const Listing& listing, u64 at, i64 ray, const Run& run, f32 t) {
    listing.rays[at] = ray, listing.rows[at] = run.row, listing.t[at] = t,
    listing.lengths[at] = run.length;
    if (!IS_SAMPLED) listing.spans[at] = run.span;
}

// There is a thread for each ray and for the end. All of them share the unused entries.
KERNEL __launch_bounds__(THREADS) write_entries(__grid_constant__ const Job job, const u64* starts,
                                                __grid_constant__ const Listing listing) {
    const u64 ray = thread_index(), end = end_of_fitting(starts, job.len, listing.capacity);
    if (ray == 0) *listing.needed = starts[job.len];
    for (u64 at = end + ray; at < listing.capacity; at += thread_count())
        store_entry(listing, at, -1, {0, -1}, 0);
    if (ray > job.len) return;
    u64 at = min(starts[ray], end);
    listing.offsets[ray] = at;
    const u64 own_end = ray < job.len ? min(starts[ray + 1], end) : at;
    if (at == own_end) return;
    for_each_run(job, ray, [&](const Run& run) {
        for (u32 n = 0; n < run.count && at < own_end; ++n)
            store_entry(listing, at++, ray, run, fmaf(n, f32(job.step), run.t));
        return at < own_end;
    });
}
