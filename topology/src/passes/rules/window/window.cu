// Any window, as products of bit matrices.
//
// Along one axis, which voxels of an input leaf touch which of an output leaf is an 8 x 8 boolean
// matrix. A plane of a leaf is one too, so a whole plane moves in y and z by two products.

// Matrices have a byte for a row.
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

__device__ u64 transposed(u64 matrix) {
    const auto swap = [&](u32 distance, u64 bits) {
        const u64 differ = (matrix ^ matrix >> distance) & bits;
        matrix ^= differ | differ << distance;
    };
    swap(7, 0x00aa00aa00aa00aa);
    swap(14, 0x0000cccc0000cccc);
    swap(28, 0x00000000f0f0f0f0);
    return matrix;
}

// The bits of a byte that lie a multiple of `spacing` from `first`.
__device__ __noinline__ u32 spaced_bits(i64 first, i64 spacing) {
    u32 bits = 0;
    for (i64 bit = (first % spacing + spacing) % spacing; bit < 8; bit += spacing) bits |= 1 << bit;
    return bits;
}

// Row i holds the voxels of leaf `to` that voxel i of leaf `from` touches. It is built from the
// side that needs no division.
__device__ u64 relation(const Axis& axis, i32 from, i32 to) {
    const bool forward = axis.divisor == 1;
    const Axis along = forward ? axis : inverse(axis);
    i64 start = 8 * (along.factor * (forward ? from : to) - (forward ? to : from));
    u64 matrix = 0;
#pragma unroll
    for (u32 i = 0; i < 8; ++i, start += along.factor) {
        u32 row = byte_range(start + along.low, start + along.high);
        if (IS_SPACED && row != 0) row &= spaced_bits(start + along.low, along.spacing);
        matrix |= u64(row) << 8 * i;
    }
    return forward ? matrix : transposed(matrix);
}

struct Gather {
    static constexpr u32 WIDE_BLOCKS = 1;

    const Rule& rule;
    u32 member;

    __device__ Gather(const Rule& rule, u32 member, Coord) : rule(rule), member(member) {}

    __device__ Mask operator()(Coord at) const {
        Mask mask = {};
        const Coord origin = at << LEAF_LOG2;
        const IndexBox sources = image(inverse(rule.reach), {origin, origin + Coord{7, 7, 7}});
        if (is_empty(sources)) return mask;

        const IndexBox leaves = {sources.min >> LEAF_LOG2, sources.max >> LEAF_LOG2};
        for_each_leaf_in(rule.input, member, leaves, [&](Coord from, const Leaf& leaf) {
            const u64 xs = relation(rule.reach.axes[0], from[0], at[0]);
            const u64 ys = transposed(relation(rule.reach.axes[1], from[1], at[1]));
            const u64 zs = relation(rule.reach.axes[2], from[2], at[2]);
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
