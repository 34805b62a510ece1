// Products by plain arithmetic: for f32, f64, and bf16 on Turing.

struct Product : Synchronous {
    using AcrossLines = InFours;

    // Each line of `left` with each line of `right`. After their first `chunks`, they are zero.
    static __device__ void add_along_lines(Sums& sums, Tile left, Tile right, u32 chunks) {
        const auto read = [](Tile tile, u32 line, u32 chunk) {
            const uint4 bits = *reinterpret_cast<const uint4*>(stages + tile.place(line, chunk));
            return reinterpret_cast<const Chunk&>(bits);
        };
#pragma unroll 2
        for (u32 chunk = 0; chunk < (chunks + 1) / 2 * 2; ++chunk) {
            Chunk rows[2 * ROW_BLOCKS];
#pragma unroll
            for (u32 i = 0; i < 2 * ROW_BLOCKS; ++i)
                rows[i] = read(left, InBlocks<1>::row(i / 2, i % 2), chunk);
#pragma unroll
            for (u32 j = 0; j < 2 * COLUMN_BLOCKS; ++j) {
                const Chunk column = read(right, InBlocks<1>::column(j / 2, j % 2), chunk);
#pragma unroll
                for (u32 k = 0; k < CHUNK; ++k) {
#pragma unroll
                    for (u32 i = 0; i < 2 * ROW_BLOCKS; ++i)
                        sums(i / 2, i % 2, j / 2, j % 2) +=
                            Sum(rows[i].values[k]) * column.values[k];
                }
            }
        }
    }

    // Each channel of `left` with each channel of `right`.
    template <u32 LINES>
    static __device__ void add_across_lines(Sums& sums, Panels<LINES> left, Panels<LINES> right) {
#pragma unroll 8
        for (u32 line = 0; line < LINES; ++line) {
            const auto rows = left.four(line, InFours::row(0, 0));
#pragma unroll
            for (u32 j = 0; j < COLUMN_BLOCKS / 2; ++j) {
                const u32 first = j / 2 * 4, odd = j % 2;
                const auto columns = right.four(line, InFours::column(first, odd));
#pragma unroll
                for (u32 i = 0; i < 16; ++i)
                    sums(i / 8, i / 4 % 2, first + i % 4, odd) += rows[i / 4] * columns[i % 4];
            }
        }
    }
};
