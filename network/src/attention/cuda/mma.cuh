// A warp's two products, on tensor cores.

constexpr u32 DEPTHS = CHANNELS / 16;

// Both as `Value`s, in one register.
inline __device__ u32 packed(f32 low, f32 high) {
    u32 both;
    if constexpr (IS_TURING) {
        both = u32(Value(high).bits) << 16 | Value(low).bits;
    } else if constexpr (SAME_TYPE<Value, f16>) {
        asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
    } else {
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
    }
    return both;
}

// This lane's chunk among 16 lines of 16 channels, where the second matrix is below the first, or
// beside it.
inline __device__ u32 place_down() {
    return lane_index() % 16 * LINE_BYTES + lane_index() / 16 * 16;
}
inline __device__ u32 place_across() {
    return (lane_index() / 16 * 8 + lane_index() % 8) * LINE_BYTES + lane_index() / 8 % 2 * 16;
}

// The rows that stay with a warp.
struct Staying {
    u32 lines;
    uint4 held[ROW_BLOCKS][HOLDS_ROWS ? DEPTHS : 1];

    __device__ uint4 load(u32 block, u32 depth) const {
        return load_matrices<false>(lines + 16 * block * LINE_BYTES + 32 * depth + place_down());
    }

    __device__ explicit Staying(u32 lines) : lines(lines) {
#pragma unroll
        for (u32 at = 0; HOLDS_ROWS && at < ROW_BLOCKS * DEPTHS; ++at)
            held[at / DEPTHS][at % DEPTHS] = load(at / DEPTHS, at % DEPTHS);
    }

    // Their products with the STEP lines at `others`.
    __device__ Sums<STEP> dots(u32 others) const {
        Sums<STEP> dots;
#pragma unroll
        for (u32 depth = 0; depth < DEPTHS; ++depth) {
            uint4 rows[ROW_BLOCKS];
#pragma unroll
            for (u32 i = 0; i < ROW_BLOCKS; ++i)
                rows[i] = HOLDS_ROWS ? held[i][depth] : load(i, depth);
#pragma unroll
            for (u32 j = 0; j < STEP / 8; j += 2) {
                const uint4 columns =
                    load_matrices<false>(others + 8 * j * LINE_BYTES + 32 * depth + place_across());
#pragma unroll
                for (u32 i = 0; i < ROW_BLOCKS; ++i) {
                    multiply_block(dots.blocks[i][j], rows[i], columns.x, columns.y);
                    multiply_block(dots.blocks[i][j + 1], rows[i], columns.z, columns.w);
                }
            }
        }
        return dots;
    }
};

// A weight for each staying row and each line of a step. Two blocks of sums lie in a warp just as
// the left side of a product must, so they are only rounded.
struct Weights {
    uint4 rounded[ROW_BLOCKS][STEP / 16];

    __device__ explicit Weights(const Sums<STEP>& sums) {
#pragma unroll
        for (u32 at = 0; at < ROW_BLOCKS * STEP / 16; ++at) {
            const u32 i = at % ROW_BLOCKS, j = at / ROW_BLOCKS;
            const f32 *left = sums.blocks[i][2 * j], *right = sums.blocks[i][2 * j + 1];
            rounded[i][j] = {packed(left[0], left[1]), packed(left[2], left[3]),
                             packed(right[0], right[1]), packed(right[2], right[3])};
        }
    }

    // Adds the STEP lines at `others`, by these weights.
    __device__ void mix(Sums<CHANNELS>& sums, u32 others) const {
#pragma unroll
        for (u32 at = 0; at < STEP / 16 * DEPTHS; ++at) {
            const u32 j = at / DEPTHS, depth = at % DEPTHS;
            const uint4 columns =
                load_matrices<true>(others + 16 * j * LINE_BYTES + 32 * depth + place_down());
#pragma unroll
            for (u32 i = 0; i < ROW_BLOCKS; ++i) {
                multiply_block(sums.blocks[i][2 * depth], rounded[i][j], columns.x, columns.y);
                multiply_block(sums.blocks[i][2 * depth + 1], rounded[i][j], columns.z, columns.w);
            }
        }
    }

    // Adds each row's weights to its first column, in every lane: a product with ones.
    __device__ void add_to(Sums<8>& totals) const {
        constexpr u32 ONES = SAME_TYPE<Value, f16> ? 0x3c003c00 : 0x3f803f80;
#pragma unroll
        for (u32 at = 0; at < ROW_BLOCKS * STEP / 16; ++at) {
            const u32 i = at % ROW_BLOCKS;
            multiply_block(totals.blocks[i][0], rounded[i][at / ROW_BLOCKS], ONES, ONES);
        }
    }
};
