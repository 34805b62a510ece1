// A leaf's voxels whose rows have a byte that is not zero.

struct Gather {
    static constexpr u32 BLOCKS = 4;

    Tree tree;
    const LowerNode* node;
    const u8* keep;

    __device__ Gather(const DeviceStep& step, u32 member, Coord lower)
        : tree(step.input.trees, member), node(tree.find_lower(lower)), keep(step.data) {}

    // Only leaves of the input are marked, so the leaf exists.
    __device__ Mask operator()(Coord at) const {
        const Leaf& leaf = *child_of(node, at);
        const u8* row = keep + tree.first_row(leaf);
        Mask mask = load_mask(leaf.mask);
        const auto filter = [&](u32 voxels) {
            u32 kept = 0;
#pragma unroll 4
            for (u32 left = __popc(voxels); left > 0; --left, voxels &= voxels - 1) {
                kept |= __ldg(row++) ? voxels & -voxels : 0;
            }
            return kept;
        };
#pragma unroll
        for (u32 x = 0; x < 8; ++x) {
            const u32 low = filter(mask.planes[x]);
            mask.planes[x] = u64(filter(mask.planes[x] >> 32)) << 32 | low;
        }
        return mask;
    }
};
