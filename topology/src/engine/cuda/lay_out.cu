// What the host does between counting and writing, for a result that has its room already: see
// whether it fits, and give each member its place. If it does not, all members become empty.
//
// One warp does it all, and a lane owns a member at a time. Each block that writes a small frame
// has such a warp, and they all store the same places.

__device__ Census census_of(const Tally& tally) { return {tally.counts, box_of(tally.extent)}; }

// Whether the image of a member leaves the range of coordinates. An f64 cannot overflow here, and
// is exact wherever that decides.
__device__ bool escapes(const Reach& reach, const Census& census) {
    bool is_empty = census.counts.voxels == 0, is_outside = false;
#pragma unroll
    for (u32 i = 0; i < 3; ++i) {
        const Axis& axis = reach.axes[i];
        const f64 first = ceil((f64(axis.factor) * census.bounds.min[i] + axis.low) / axis.divisor);
        const f64 last =
            floor((f64(axis.factor) * census.bounds.max[i] + axis.high) / axis.divisor);
        is_empty |= first > last;
        is_outside |= first < I32_MIN || last > I32_MAX;
    }
    return is_outside && !is_empty;
}

template <class Combine>
__device__ Counts each_of(const Counts& counts, Combine combine) {
    return {combine(counts.voxels), combine(counts.leaves), combine(counts.lowers),
            combine(counts.uppers)};
}

__device__ Counts total_of_warp(const Counts& counts) {
    return each_of(counts, [](auto count) { return warp_sum(count); });
}

__device__ Counts larger_of_each(const Counts& a, const Counts& b) {
    return {max(a.voxels, b.voxels), max(a.leaves, b.leaves), max(a.lowers, b.lowers),
            max(a.uppers, b.uppers)};
}

__device__ bool fit(const Counts& counts, const Counts& room) {
    return counts.voxels <= room.voxels && counts.leaves <= room.leaves &&
           counts.lowers <= room.lowers && counts.uppers <= room.uppers;
}

// Returns whether the result is void. The first block also notes what went wrong, if anything.
__device__ bool judge(const Table& table, const DeviceStep& step, const Counts& room,
                      const DeviceStatus& status) {
    const Progress progress = *table.progress;
    const bool is_counted = usable_drafts(table) == progress.drafts;
    bool is_source_void = false;
    for (u32 i = 0; i < step.input_count; ++i) {
        const u32* flag = input_at(step, i).is_void;
        is_source_void |= flag && *flag;
    }
    Counts total = {};
    bool has_escaped = false;
    for (u64 member = lane_index(); member < table.members; member += WARP) {
        total = total + table.tallies[member].counts;
        if (step.input.trees.bytes)
            has_escaped |= escapes(step.reach, step.input.trees.members[member].census);
    }
    total = total_of_warp(total);
    has_escaped = __any_sync(ALL_LANES, has_escaped);

    const bool has_fault = progress.non_finite | progress.out_of_range;
    const u32 trouble = has_escaped         ? ESCAPED
                        : !is_counted       ? UNCOUNTED
                        : !fit(total, room) ? TOO_SMALL
                                            : 0;
    const bool is_void = has_fault || trouble || is_source_void;
    if (thread_index() > 0) return is_void;
    Troubles& noted = *status.troubles;
    if (has_fault) {
        noted.non_finite = max(noted.non_finite, progress.non_finite);
        noted.out_of_range = max(noted.out_of_range, progress.out_of_range);
    } else if (trouble) {
        noted.kinds |= trouble;
        if (trouble == TOO_SMALL) noted.needed = larger_of_each(noted.needed, total);
    }
    if (status.is_spoilt && *status.is_void != is_void) *status.is_spoilt = is_void;
    *status.is_void = is_void;
    return is_void;
}

__device__ void place_members(const Table& table, bool is_void, Preamble* preambles) {
    // Writing passes over a draft without leaves.
    for (u32 id = lane_index(); id < (is_void && blockIdx.x == 0 ? marked_drafts(table) : 0);
         id += WARP)
        table.summaries[id].leaves = 0;

    Counts earlier = {};
    for (u64 first = 0; first < table.members; first += WARP) {
        const u64 member = first + lane_index();
        const bool exists = member < table.members;
        const Census census = census_of(exists && !is_void ? table.tallies[member] : Tally{});
        const Counts before = earlier + each_of(census.counts, [](auto count) {
                                  return warp_inclusive_sum(count) - count;
                              });
        const u64 nodes = leaves_offset(before) - sizeof(Header) + before.leaves * sizeof(Leaf);
        if (exists) preambles[member].member = {member * sizeof(Header) + nodes, before, census};
        earlier = earlier + total_of_warp(census.counts);
    }
}

// `preambles` are the frame's, which may have no parts.
KERNEL lay_out(__grid_constant__ const Table table, __grid_constant__ const DeviceStep step,
               Counts room, DeviceStatus status, Preamble* preambles,
               __grid_constant__ const Frame frame) {
    if (warp_index() == 0) place_members(table, judge(table, step, room, status), preambles);
    __syncthreads();
    if (blockIdx.x < frame.parts) write_part(frame, blockIdx.x);
}
