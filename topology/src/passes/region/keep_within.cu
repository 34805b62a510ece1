// A leaf's voxels that lie in a region.

struct Gather {
    static constexpr u32 BLOCKS = 2;

    Region region;
    const LowerNode *own, *other = nullptr;

    __device__ Gather(const DeviceStep& step, u32 member, Coord lower)
        : region(*reinterpret_cast<const Region*>(step.data)),
          own(Tree(step.input.trees, member).find_lower(lower)) {
        if (step.input_count > 1) {
            other = Tree(step.second_input.trees, member).find_lower(lower);
        } else {
            // With no second input, nothing lies in it, and all that lies outside it is kept.
            region.flips = ~0ull;
        }
    }

    __device__ Mask operator()(Coord at) const {
        const Leaf *leaf = child_of(own, at), *twin = child_of(other, at);
        if (!leaf) return {};
        const Mask inside = mask_within(region.bounds, at);
        const Mask others = twin ? load_mask(twin->mask) : Mask{};
        Mask mask = load_mask(leaf->mask);
#pragma unroll
        for (u32 x = 0; x < 8; ++x)
            mask.planes[x] &= inside.planes[x] & (others.planes[x] ^ region.flips);
        return mask;
    }
};
