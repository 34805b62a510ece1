// Pairing scattered voxels, and those of windows too wide for a table.
//
// A warp owns 32 rows of the target, and a lane one of them. It looks up a few taps before it uses
// any, so that their loads overlap.

constexpr u32 BATCH = 3;

struct VoxelOfBatch {
    u32 member;
    Coord voxel;
};

__device__ VoxelOfBatch voxel_of_batch(const Directory& batch, u32 row) {
    const auto first_row = [&](u32 member) { return batch.members[member].before.voxels; };
    const u32 member = last_start_at_or_before(u64(row), batch.len, first_row);
    const Tree tree(batch, member);
    const Leaf* leaves = tree.leaves();
    const u64 index = row - first_row(member) + 1;
    const Leaf& leaf = leaves[last_start_at_or_before(
        index, tree.counts().leaves, [&](u32 leaf) { return __ldg(&leaves[leaf].first_index); })];

    const u32 rank = index - leaf.first_index;
    u32 x = 0;
#pragma unroll
    for (u32 plane = 0; plane < 7; ++plane)
        x += (leaf.prefixes >> plane * PREFIX_BITS & bits_below(PREFIX_BITS)) <= rank;
    const u32 bit = nth_set_bit(leaf.mask.planes[x], rank - rank_in_leaf(leaf, 64 * x));
    return {member, child_at(leaf.min >> LEAF_LOG2, 64 * x + bit, LEAF_LOG2)};
}

// Finds leaves, and remembers the last lower node, which seldom changes.
struct Finder {
    Tree tree;
    Coord at = {I32_MAX, I32_MAX, I32_MAX};
    const LowerNode* lower = nullptr;

    __device__ const Leaf* leaf_of(Coord voxel) {
        const Coord leaf = voxel >> LEAF_LOG2;
        if (!(leaf >> LOWER_LOG2 == at)) at = leaf >> LOWER_LOG2, lower = tree.find_lower(at);
        return child_of(lower, leaf);
    }
};

// The taps from `first` to `first + BATCH` of one line along z, that lie before `end`.
template <bool WRITES>
__device__ void visit_taps(const Windows& all, Finder& finder, bool has_line, Coord line, i64 z,
                           u32 first, u32 end, u64* slots, i32* sources, i32* targets) {
    const Leaf* leaves[BATCH];
    u32 offsets[BATCH];
    u64 starts[BATCH];
#pragma unroll
    for (u32 i = 0; i < BATCH; ++i, z += all.dilation[2]) {
        const Coord voxel = {line[0], line[1], i32(z)};
        leaves[i] = has_line && first + i < end && i32(z) == z ? finder.leaf_of(voxel) : nullptr;
        offsets[i] = slot_of(voxel, LEAF_LOG2);
        if (WRITES && first + i < end) starts[i] = __ldg(slots + u64(first + i) * all.warps);
    }
    i32 rows[BATCH];
#pragma unroll
    for (u32 i = 0; i < BATCH; ++i) {
        rows[i] = leaves[i] && is_active(*leaves[i], offsets[i]) ? 0 : -1;
        if (WRITES && rows[i] == 0)
            rows[i] = finder.tree.first_row(*leaves[i]) + rank_in_leaf(*leaves[i], offsets[i]);
    }
#pragma unroll
    for (u32 i = 0; i < BATCH; ++i) {
        const u32 pairs = __ballot_sync(ALL_LANES, rows[i] >= 0);
        if (WRITES && rows[i] >= 0) {
            const u64 place = starts[i] + __popc(pairs & bits_below(lane_index()));
            sources[place] = rows[i], targets[place] = thread_index();
        }
        if (!WRITES && lane_index() == 0 && first + i < end)
            slots[u64(first + i) * all.warps] = __popc(pairs);
    }
}

template <bool WRITES>
__device__ void visit_share(const Windows& all, u64* slots, i32* sources, i32* targets) {
    if (thread_index() / WARP >= all.warps) return;
    const bool has_row = thread_index() < all.rows;
    const VoxelOfBatch mine = voxel_of_batch(all.target, has_row ? thread_index() : all.rows - 1);
    const auto along = [&](u32 axis, u32 tap) {
        return i64(all.stride[axis]) * mine.voxel[axis] - all.padding[axis] +
               tap * all.dilation[axis];
    };
    Finder finder = {Tree(all.source, mine.member)};
    for (u32 tx = 0, tap = 0; tx < all.kernel[0]; ++tx) {
        for (u32 ty = 0; ty < all.kernel[1]; ++ty, tap += all.kernel[2]) {
            const i64 x = along(0, tx), y = along(1, ty);
            const bool has_line = has_row && i32(x) == x && i32(y) == y;
            for (u32 tz = 0; tz < all.kernel[2]; tz += BATCH) {
                visit_taps<WRITES>(all, finder, has_line, {i32(x), i32(y)}, along(2, tz), tap + tz,
                                   tap + all.kernel[2], slots + thread_index() / WARP, sources,
                                   targets);
            }
        }
    }
}
