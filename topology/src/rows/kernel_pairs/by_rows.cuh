// Pairing scattered voxels, and those of windows too wide for a table.
//
// A warp owns 32 rows of the target, and a lane one of them. Most taps find nothing, so the count
// notes those that do, and only they are looked up again.

// So many taps are looked up before any is used, so that their loads overlap.
constexpr u32 BATCH = 3;

// What the window of a lane's row starts from.
struct Window {
    NearbyLeaves source;
    i64 corner[3];

    __device__ Window(const Windows& all, VoxelOfBatch target)
        : source{Tree(all.source, target.member)} {
#pragma unroll
        for (u32 axis = 0; axis < 3; ++axis)
            corner[axis] = i64(all.stride[axis]) * target.voxel[axis] - all.padding[axis];
    }

    // The source's voxel at the tap whose `step` a lane holds. The whole warp calls it.
    __device__ longlong3 voxel_at(uint3 step, u32 lane) const {
        return {corner[0] + __shfl_sync(ALL_LANES, step.x, lane),
                corner[1] + __shfl_sync(ALL_LANES, step.y, lane),
                corner[2] + __shfl_sync(ALL_LANES, step.z, lane)};
    }
};

// A bit for each of the `BATCH` taps from the lane `first` on, set if its voxel is active. Taps
// that follow each other mostly share a plane of a leaf, which is then loaded once.
__device__ u32 find_hits(Window& window, uint3 step, u32 first) {
    const LowerNode* lowers[BATCH];
    i64 children[BATCH];
    u32 offsets[BATCH], moves = 0;
    longlong3 last = {};
#pragma unroll
    for (u32 i = 0; i < BATCH; ++i) {
        const longlong3 at = window.voxel_at(step, first + i);
        const bool moved = i == 0 || at.x != last.x || (at.y ^ last.y | at.z ^ last.z) >> LEAF_LOG2;
        const Coord voxel = narrow(last = at), leaf = voxel >> LEAF_LOG2;
        lowers[i] = moved && fits(at.x, at.y, at.z) ? window.source.lower_of(leaf) : nullptr;
        children[i] = lowers[i] ? __ldg(&lowers[i]->table[slot_of(leaf, LOWER_LOG2)]) : 0;
        offsets[i] = slot_of(voxel, LEAF_LOG2), moves |= moved << i;
    }
    u64 planes[BATCH];
#pragma unroll
    for (u32 i = 0; i < BATCH; ++i) {
        const Leaf* leaf = follow<Leaf>(lowers[i], children[i]);
        planes[i] = leaf ? __ldg(&leaf->mask.planes[offsets[i] / 64]) : 0;
    }
    u64 plane = 0;
    u32 hits = 0;
#pragma unroll
    for (u32 i = 0; i < BATCH; ++i) {
        if (moves >> i & 1) plane = planes[i];
        hits |= u32(plane >> offsets[i] % 64 & 1) << i;
    }
    return hits;
}

// From each lane's bits for `taps` taps to each tap's bits for the lanes.
__device__ u32 lanes_of_tap(u32 hits, u32 taps) {
    u32 mine = 0;
    for (u32 tap = 0; tap < taps; ++tap) {
        const u32 lanes = __ballot_sync(ALL_LANES, hits >> tap & 1);
        if (tap == lane_index()) mine = lanes;
    }
    return mine;
}

// Each lane goes through its own hits. The lane of a tap holds its `step`, the `lanes` that have
// it, and the `start` of their pairs.
__device__ void write_hits(Window& window, u32 hits, uint3 step, u32 lanes, u64 start, i32* sources,
                           i32* targets) {
    for (; __any_sync(ALL_LANES, hits); hits &= hits - 1) {
        const u32 tap = __ffs(hits) - 1;
        const Coord voxel = narrow(window.voxel_at(step, tap)), at = voxel >> LEAF_LOG2;
        const u64 place = __shfl_sync(ALL_LANES, start, tap) +
                          __popc(__shfl_sync(ALL_LANES, lanes, tap) & bits_below(lane_index()));
        if (hits == 0) continue;
        const Leaf& leaf = *child_of(window.source.lower_of(at), at);
        sources[place] =
            window.source.tree.first_row(leaf) + rank_in_leaf(leaf, slot_of(voxel, LEAF_LOG2));
        targets[place] = thread_index();
    }
}

template <bool WRITES>
__device__ void visit_share(const Windows& all, u64* slots, i32* sources, i32* targets) {
    const u32 warp = thread_index() / WARP;
    if (warp >= all.warps) return;
    Window window(all, voxel_of_batch(all.target, min(u32(thread_index()), all.rows - 1)));
    for (u32 first = 0; first < all.taps; first += WARP) {
        const u32 taps = min(WARP, all.taps - first), mine = first + min(lane_index(), taps - 1);
        const uint3 step = tap_at(all, mine);
        u64& slot = slots[u64(mine) * all.warps + warp];
        u32& noted = all.hits[u64(first) * all.warps + thread_index()];
        if (WRITES) {
            write_hits(window, noted, step, lanes_of_tap(noted, taps), slot, sources, targets);
        } else {
            u32 hits = 0;
            for (u32 tap = 0; tap < taps; tap += BATCH) hits |= find_hits(window, step, tap) << tap;
            noted = hits &= thread_index() < all.rows ? bits_below(taps) : 0;
            const u32 lanes = lanes_of_tap(hits, taps);
            if (lane_index() < taps) slot = __popc(lanes);
        }
    }
}
