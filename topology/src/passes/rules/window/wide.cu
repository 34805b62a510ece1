// A window that takes many input leaves for one output leaf. It visits only those that exist, and
// moves each plane in y and z by two products of matrices.

__device__ u64 product(u64 left, u64 right) {
    constexpr u32 COLUMN = u32(FIRST_COLUMN);
    u32 low = 0, high = 0;
#pragma unroll
    for (u32 k = 0; k < 8; ++k) {
        const u32 row = right >> 8 * k & 0xff;
        low |= (u32(left) >> k & COLUMN) * row;
        high |= (u32(left >> 32) >> k & COLUMN) * row;
    }
    return u64(high) << 32 | low;
}

struct Gather {
    static constexpr u32 BLOCKS = 2;

    const DeviceStep& step;
    u32 member;

    __device__ Gather(const DeviceStep& step, u32 member, Coord) : step(step), member(member) {}

    __device__ Mask operator()(Coord at) const {
        Mask mask = {};
        const Coord origin = at << LEAF_LOG2;
        const IndexBox sources = image(inverse(step.reach), {origin, origin + Coord{7, 7, 7}});
        if (is_empty(sources)) return mask;

        const IndexBox leaves = {sources.min >> LEAF_LOG2, sources.max >> LEAF_LOG2};
        for_each_leaf_in(step.input, member, leaves, [&](Coord from, const Leaf& leaf) {
            const u64 xs = relation(step.reach.axes[0], from[0], at[0]);
            const u64 ys = transposed(relation(step.reach.axes[1], from[1], at[1]));
            const u64 zs = relation(step.reach.axes[2], from[2], at[2]);
            const Mask source = load_mask(leaf.mask);
#pragma unroll
            for (u32 x = 0; x < 8; ++x) {
                u64 plane = 0;
#pragma unroll
                for (u32 i = 0; i < 8; ++i) plane |= xs >> (8 * i + x) & 1 ? source.planes[i] : 0;
                if (plane != 0) mask.planes[x] |= product(ys, product(plane, zs));
            }
        });
        return mask;
    }
};
