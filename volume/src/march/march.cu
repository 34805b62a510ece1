// The voxels or the samples that rays meet. A thread owns a ray. While it counts it notes the first
// entries, so only a ray with many is walked again. Both walks must agree, so each product that
// could be fused is written out.

// To fit a multiprocessor at once, which leaves a thread 72 registers.
constexpr u32 BLOCKS = 7;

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
        if (!IS_SAMPLED) return visit(Run{1, row, 0, (to - from) * unit_length, {enters, leaves}});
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

// What stands for a row that does not fit a packed entry, which is then in the entry's `rays`.
constexpr u32 FAR_ROW = 0xffffffff;

// A thread's stores are scattered, and cost as much as its walk. So it stores only a packed form of
// each entry, and a warp later unpacks those of all its rays in order.
struct Packing {
    // The row, and a sample's t or a voxel's length.
    uint2* entries;
    float2* spans;

    static __device__ Packing of_notes(const Job& job, u64 ray) {
        uint2* own = reinterpret_cast<uint2*>(job.notes) + ray * job.noted * (IS_SAMPLED ? 1 : 2);
        return {own, reinterpret_cast<float2*>(own + job.noted)};
    }

    static __device__ Packing of_result(const Listing& listing, u64 start) {
        return {reinterpret_cast<uint2*>(listing.rows) + start,
                reinterpret_cast<float2*>(listing.spans) + start};
    }

    // A run's entries from the place `at`, as far as `end`.
    __device__ void store(const Job& job, const Run& run, u64 at, u64 end) const {
        for (u32 n = 0; n < run.count && at < end; ++n, ++at) {
            const f32 number = IS_SAMPLED ? fmaf(n, f32(job.step), run.t) : run.length;
            entries[at] = {u32(min(run.row, i64(FAR_ROW))), __float_as_uint(number)};
            if (!IS_SAMPLED) spans[at] = {run.span[0], run.span[1]};
        }
    }
};

KERNEL __launch_bounds__(THREADS, BLOCKS)
    count_entries(__grid_constant__ const Job job, u64* counts, u32* alarm) {
    if (thread_index() >= job.len) return;
    u64 count = 0;
    const auto note = [&](const Run& run) {
        Packing::of_notes(job, thread_index()).store(job, run, count, job.noted);
        return count += run.count, true;
    };
    if (!for_each_run(job, thread_index(), note)) raise(alarm);
    counts[thread_index()] = count;
}

// There is a thread for each ray and for the end. All of them share the unused entries.
KERNEL __launch_bounds__(THREADS, BLOCKS)
    write_entries(__grid_constant__ const Job job, const u64* starts,
                  __grid_constant__ const Listing listing) {
    const u64 ray = thread_index(), end = end_of_fitting(starts, job.len, listing.capacity);
    if (ray == 0) *listing.needed = starts[job.len];
    for (u64 at = end + ray; at < listing.capacity; at += thread_count()) {
        listing.rays[at] = listing.rows[at] = -1, listing.t[at] = listing.lengths[at] = 0;
        if (!IS_SAMPLED) listing.spans[at] = {};
    }
    const auto start_of = [&](u64 ray) { return min(starts[min(ray, job.len)], end); };
    const u64 own_start = start_of(ray), own_end = start_of(ray + 1);
    if (ray <= job.len) listing.offsets[ray] = own_start;

    const bool is_noted = own_end - own_start <= job.noted;
    if (u64 at = own_start; !is_noted) {
        for_each_run(job, ray, [&](const Run& run) {
            Packing::of_result(listing, 0).store(job, run, at, own_end);
            for (u32 n = 0; run.row >= FAR_ROW && n < run.count && at + n < own_end; ++n)
                listing.rays[at + n] = run.row;
            return (at += run.count) < own_end;
        });
    }
    const bool has_length = IS_SAMPLED && own_start < own_end;
    const f32 own_length = has_length ? job.step * length(GivenRay{job.rays, ray}.direction) : 0;
    const u32 noted_lanes = __ballot_sync(ALL_LANES, is_noted);
    __syncwarp();

    const u64 warps_end = __shfl_sync(ALL_LANES, own_end, WARP - 1);
    for (u64 first = __shfl_sync(ALL_LANES, own_start, 0); first < warps_end; first += WARP) {
        const u64 at = first + lane_index();
        const u32 ahead = min(own_start - min(own_start, first), u64(WARP));
        const u32 owner = last_start_at_or_before(
            lane_index(), WARP, [&](u32 lane) { return __shfl_sync(ALL_LANES, ahead, lane); });
        const f32 length = __shfl_sync(ALL_LANES, own_length, owner);
        const u32 number_in_ray = u32(at) - __shfl_sync(ALL_LANES, u32(own_start), owner);
        if (at >= warps_end) continue;
        const u64 its_ray = ray - lane_index() + owner;
        const Packing packed = noted_lanes >> owner & 1
                                   ? Packing::of_notes(job, its_ray)
                                   : Packing::of_result(listing, at - number_in_ray);
        const uint2 entry = __ldcg(packed.entries + number_in_ray);
        const f32 number = __uint_as_float(entry.y);
        const float2 span = IS_SAMPLED ? float2{} : __ldcg(packed.spans + number_in_ray);
        listing.rows[at] = entry.x == FAR_ROW ? __ldcg(listing.rays + at) : i64(entry.x);
        listing.rays[at] = its_ray;
        listing.t[at] = IS_SAMPLED ? number : 0.5f * (span.x + span.y);
        listing.lengths[at] = IS_SAMPLED ? length : number;
        if (!IS_SAMPLED) reinterpret_cast<float2*>(listing.spans)[at] = span;
    }
}
