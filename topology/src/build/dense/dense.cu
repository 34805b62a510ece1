// The part of a member's box that lies in a leaf.

struct Gather {
    static constexpr u32 WIDE_BLOCKS = 2;

    IndexBox voxels;

    __device__ Gather(const Rule& rule, u32 member, Coord) : voxels(rule.input.boxes[member]) {}

    __device__ Mask operator()(Coord at) const {
        const auto inside = [&](u32 axis) {
            const i64 origin = 8ll * at[axis];
            return byte_range(voxels.min[axis] - origin, voxels.max[axis] - origin);
        };
        const u32 xs = inside(0), ys = inside(1), zs = inside(2);
        u64 plane = 0;
        Mask mask;
#pragma unroll
        for (u32 y = 0; y < 8; ++y) plane |= u64(ys >> y & 1 ? zs : 0) << 8 * y;
#pragma unroll
        for (u32 x = 0; x < 8; ++x) mask.planes[x] = xs >> x & 1 ? plane : 0;
        return mask;
    }
};
