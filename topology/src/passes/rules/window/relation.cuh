// Along one axis, which voxels of an input leaf touch which of an output leaf is an 8 x 8 boolean
// matrix, with a byte for a row. A plane of a leaf is one too.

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
