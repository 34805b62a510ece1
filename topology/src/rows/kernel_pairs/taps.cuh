// From a row to its voxel, and from there to those at its taps.

struct VoxelOfBatch {
    u32 member;
    Coord voxel;
};

inline __device__ VoxelOfBatch voxel_of_batch(const Directory& batch, u32 row) {
    const u32 member = member_of_voxel(batch, row);
    const Tree tree(batch, member);
    const Leaf* leaves = tree.leaves();
    const u64 index = row - tree.member->before.voxels + 1;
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

inline __device__ bool fits(i64 x, i64 y, i64 z) {
    return i32(x) == x && i32(y) == y && i32(z) == z;
}

inline __device__ Coord narrow(longlong3 voxel) {
    return {i32(voxel.x), i32(voxel.y), i32(voxel.z)};
}

// From the first tap, in voxels. `all` has a kernel and a dilation.
template <class Geometry>
__device__ uint3 tap_at(const Geometry& all, u32 tap) {
    const u32 ny = all.kernel[1], nz = all.kernel[2];
    return {tap / nz / ny * all.dilation[0], tap / nz % ny * all.dilation[1],
            tap % nz * all.dilation[2]};
}

// It remembers the last lower node, which seldom changes from one tap to the next.
struct NearbyLeaves {
    Tree tree;
    Coord at = {I32_MAX, I32_MAX, I32_MAX};
    const LowerNode* lower = nullptr;

    __device__ const LowerNode* lower_of(Coord leaf) {
        if (!(leaf >> LOWER_LOG2 == at)) at = leaf >> LOWER_LOG2, lower = tree.find_lower(at);
        return lower;
    }
};
