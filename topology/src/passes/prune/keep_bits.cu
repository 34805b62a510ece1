// A leaf's voxels that are also in the caller's mask for it.

struct Gather {
    static constexpr u32 BLOCKS = 4;

    Tree tree;
    const LowerNode* node;
    const u64* keep;

    __device__ Gather(const DeviceStep& step, u32 member, Coord lower)
        : tree(step.input.trees, member),
          node(tree.find_lower(lower)),
          keep(reinterpret_cast<const u64*>(step.data) + 8 * tree.member->before.leaves) {}

    // Only leaves of the input are marked, so the leaf exists.
    __device__ Mask operator()(Coord at) const {
        const Leaf* leaf = child_of(node, at);
        Mask mask = load_mask(leaf->mask);
#pragma unroll
        for (u32 x = 0; x < 8; ++x) mask.planes[x] &= __ldg(keep + 8 * (leaf - tree.leaves()) + x);
        return mask;
    }
};
