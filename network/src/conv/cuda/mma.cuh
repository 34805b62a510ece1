// Products on tensor cores, by one warp at a time: for f16, bf16 and TF32.

// Two chunks deep. `left(i)` and `right(j)` are this lane's places for 16 rows and 16 columns.
template <bool IS_TRANSPOSED, class Left, class Right>
__device__ void multiply_matrices(Sums& sums, Left left, Right right) {
    uint4 rows[ROW_BLOCKS];
#pragma unroll
    for (u32 i = 0; i < ROW_BLOCKS; ++i)
        rows[i] = rounded(load_matrices<IS_TRANSPOSED>(left(warp_index() * ROW_BLOCKS + i)));
#pragma unroll
    for (u32 j = 0; j < COLUMN_BLOCKS / 2; ++j) {
        const uint4 columns = load_matrices<IS_TRANSPOSED>(right(j));
#pragma unroll
        for (u32 i = 0; i < ROW_BLOCKS; ++i) {
            multiply_block(&sums(i, 0, 2 * j, 0), rows[i], columns.x, columns.y);
            multiply_block(&sums(i, 0, 2 * j + 1, 0), rows[i], columns.z, columns.w);
        }
    }
}

template <bool IS_TF32>
struct Layout : InBlocks<1> {};
template <>
struct Layout<true> : InFours {};

struct Product : Synchronous {
    static constexpr bool IS_TF32 = SAME_TYPE<Value, f32>;
    using AcrossLines = Layout<IS_TF32>;

    static __device__ void add_along_lines(Sums& sums, Tile left, Tile right, u32) {
        const u32 line = lane_index() % 8, low = lane_index() / 8 % 2, high = lane_index() / 16;
#pragma unroll
        for (u32 chunk = 0; chunk < LINE_CHUNKS; chunk += 2) {
            multiply_matrices<false>(
                sums, [&](u32 i) { return left.place(16 * i + 8 * low + line, chunk + high); },
                [&](u32 j) { return right.place(16 * j + 8 * high + line, chunk + low); });
        }
    }

    template <u32 LINES>
    static __device__ void add_across_lines(Sums& sums, Panels<LINES> left, Panels<LINES> right) {
        if constexpr (IS_TF32) return add_in_fours(sums, left, right);
        const u32 line = lane_index() % 8, low = lane_index() / 8 % 2, high = lane_index() / 16;
#pragma unroll
        for (u32 first = 0; first < LINES; first += 16) {
            multiply_matrices<true>(
                sums, [&](u32 i) { return left.place(first + 8 * high + line, 2 * i + low); },
                [&](u32 j) { return right.place(first + 8 * low + line, 2 * j + high); });
        }
    }

    // `ldmatrix` cannot transpose 32 bits. A lane takes two lines that follow each other, because
    // then the lanes of a quad meet in no bank. Hopper's rounding instruction would leave each
    // value in its register, and cost two more to move it.
    template <u32 LINES>
    static __device__ void add_in_fours(Sums& sums, Panels<LINES> left, Panels<LINES> right) {
        const auto bits = [](f32 value) { return nudged_for_tf32(value); };
#pragma unroll
        for (u32 first = 0; first < LINES; first += 8) {
            const u32 line = first + 2 * lane_in_quad(), row = InFours::row(0, 0);
            const auto even = left.four(line, row), odd = left.four(line + 1, row);
#pragma unroll
            for (u32 j = 0; j < COLUMN_BLOCKS; j += 4) {
                const u32 column = 8 * j + 4 * quad();
                const auto low = right.four(line, column), high = right.four(line + 1, column);
#pragma unroll
                for (u32 k = 0; k < 8; ++k) {
                    const u32 i = k / 4;
                    const uint4 rows = {bits(even[2 * i]), bits(even[2 * i + 1]), bits(odd[2 * i]),
                                        bits(odd[2 * i + 1])};
                    multiply_block(&sums(i, 0, j + k % 4, 0), rows, bits(low[k % 4]),
                                   bits(high[k % 4]));
                }
            }
        }
    }
};
