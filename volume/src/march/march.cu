// The voxels or the samples that rays meet. A thread owns a ray. While it counts it notes the
// entries in its own room, and then in one of a few long *spills*. Only a ray with yet more, or
// that finds no spill left, is walked again. Both walks must agree, so each product that
// could be fused is written out.

// To fit a multiprocessor at once, which leaves a thread 72 registers.
constexpr u32 BLOCKS = 7;
// The entries that a lane asks for before it unpacks the first.
constexpr u32 IN_FLIGHT = 4;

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
constexpr u32 NOTE_WORDS = IS_SAMPLED ? 1 : 2;

// A thread's stores are scattered, and cost as much as its walk. So it stores only a packed form of
// each entry, and a warp later unpacks those of all its rays in order.
struct Packing {
    // The row, and a sample's t or a voxel's length.
    uint2* entry;
    float2* span;

    static __device__ Packing at_note(uint2* note) {
        return {note, reinterpret_cast<float2*>(note + 1)};
    }

    static __device__ Packing of_note(const Job& job, u64 ray, u32 spill, u32 number) {
        const u64 note = number < job.noted
                             ? ray * job.noted + number
                             : (job.len + u64(spill) * SPILL) * job.noted + (number - job.noted);
        return at_note(reinterpret_cast<uint2*>(job.notes) + note * NOTE_WORDS);
    }

    static __device__ Packing of_result(const Listing& listing, u64 at) {
        return {reinterpret_cast<uint2*>(listing.rows) + at,
                reinterpret_cast<float2*>(listing.spans) + at};
    }

    // A run's `n`-th.
    __device__ void store(const Job& job, const Run& run, u32 n) const {
        const f32 number = IS_SAMPLED ? fmaf(n, f32(job.step), run.t) : run.length;
        *entry = {u32(min(run.row, i64(FAR_ROW))), __float_as_uint(number)};
        if (!IS_SAMPLED) *span = {run.span[0], run.span[1]};
    }
};

// The entries that a ray with this spill can note.
inline __device__ u32 room_with(const Job& job, u32 spill) {
    return job.noted * (spill < job.spills ? 1 + SPILL : 1);
}

KERNEL __launch_bounds__(THREADS, BLOCKS)
    count_entries(__grid_constant__ const Job job, u64* counts, u32* alarm) {
    if (thread_index() >= job.len) return;
    u64 count = 0;
    u32 spill = job.spills;
    const auto note = [&](const Run& run) {
        // Most runs take this short way.
        if (count + run.count <= job.noted) {
            uint2* first =
                Packing::of_note(job, thread_index(), 0, 0).entry + u32(count) * NOTE_WORDS;
#pragma unroll 1
            for (u32 n = 0; n < run.count; ++n)
                Packing::at_note(first + n * NOTE_WORDS).store(job, run, n);
        } else {
            if (count <= job.noted)
                spill = job.tickets[1 + thread_index()] = atomicAdd(job.tickets, 1);
#pragma unroll 1
            for (u32 n = 0; n < run.count && count + n < room_with(job, spill); ++n)
                Packing::of_note(job, thread_index(), spill, count + n).store(job, run, n);
        }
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

    const u32 own_spill = own_end - own_start > job.noted ? job.tickets[1 + ray] : job.spills;
    const bool is_noted = own_end - own_start <= room_with(job, own_spill);
    if (u64 at = own_start; !is_noted) {
        for_each_run(job, ray, [&](const Run& run) {
            for (u32 n = 0; n < run.count && at < own_end; ++n, ++at) {
                Packing::of_result(listing, at).store(job, run, n);
                if (run.row >= FAR_ROW) listing.rays[at] = run.row;
            }
            return at < own_end;
        });
    }
    const bool has_length = IS_SAMPLED && own_start < own_end;
    const f32 own_length = has_length ? job.step * length(GivenRay{job.rays, ray}.direction) : 0;
    const u32 noted_lanes = __ballot_sync(ALL_LANES, is_noted);
    __syncwarp();

    const u64 first_ray = ray - lane_index(), warps_end = __shfl_sync(ALL_LANES, own_end, WARP - 1);
    for (u64 start = __shfl_sync(ALL_LANES, own_start, 0); start < warps_end;
         start += IN_FLIGHT * WARP) {
        u32 owners[IN_FLIGHT];
        uint2 entries[IN_FLIGHT];
        float2 spans[IN_FLIGHT];
#pragma unroll
        for (u32 i = 0; i < IN_FLIGHT; ++i) {
            const u64 first = start + i * WARP, at = first + lane_index();
            const u32 ahead = min(own_start - min(own_start, first), u64(WARP));
            const u32 owner = owners[i] = last_start_at_or_before(
                lane_index(), WARP, [&](u32 lane) { return __shfl_sync(ALL_LANES, ahead, lane); });
            const u32 number = u32(at) - __shfl_sync(ALL_LANES, u32(own_start), owner),
                      spill = __shfl_sync(ALL_LANES, own_spill, owner);
            if (at >= warps_end) continue;
            const Packing packed = noted_lanes >> owner & 1
                                       ? Packing::of_note(job, first_ray + owner, spill, number)
                                       : Packing::of_result(listing, at);
            entries[i] = *packed.entry;
            if (!IS_SAMPLED) spans[i] = *packed.span;
        }
#pragma unroll
        for (u32 i = 0; i < IN_FLIGHT; ++i) {
            const u64 at = start + i * WARP + lane_index();
            const f32 length = __shfl_sync(ALL_LANES, own_length, owners[i]);
            if (at >= warps_end) continue;
            const f32 number = __uint_as_float(entries[i].y);
            listing.rows[at] = entries[i].x == FAR_ROW ? listing.rays[at] : i64(entries[i].x);
            listing.rays[at] = first_ray + owners[i];
            listing.t[at] = IS_SAMPLED ? number : 0.5f * (spans[i].x + spans[i].y);
            listing.lengths[at] = IS_SAMPLED ? length : number;
            if (!IS_SAMPLED) reinterpret_cast<float2*>(listing.spans)[at] = spans[i];
        }
    }
}
