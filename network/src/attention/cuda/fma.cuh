// The products of mma.cuh, in plain arithmetic: for f32 and f64, and for bf16 on Turing.

struct Staying {
    u32 lines;

    __device__ explicit Staying(u32 lines) : lines(lines) {}

    __device__ Sums<STEP> dots(u32 others) const {
        Sums<STEP> dots;
#pragma unroll 2
        for (u32 chunk = 0; chunk < LINE_CHUNKS; ++chunk) {
            Chunk rows[LANE_ROWS];
#pragma unroll
            for (u32 row = 0; row < LANE_ROWS; ++row)
                rows[row] = shared_at<Chunk>(lines + row_in_warp(row) * LINE_BYTES + 16 * chunk);
#pragma unroll
            for (u32 i = 0; i < dots.EACH; ++i) {
                const Chunk other =
                    shared_at<Chunk>(others + column_of(i) * LINE_BYTES + 16 * chunk);
#pragma unroll
                for (u32 at = 0; at < LANE_ROWS * CHUNK; ++at) {
                    const u32 row = at % LANE_ROWS, channel = at / LANE_ROWS;
                    dots(row, i) = fma(rows[row][channel], other[channel], dots(row, i));
                }
            }
        }
        return dots;
    }
};

struct Weights {
    Sums<STEP> weights;

    __device__ explicit Weights(const Sums<STEP>& sums) : weights(sums) {}

    // The lanes of a quad hand their weights round in turn.
    __device__ void mix(Sums<CHANNELS>& sums, u32 others) {
#pragma unroll 1
        for (u32 giver = 0; giver < 4; ++giver) {
#pragma unroll
            for (u32 i = 0; i < weights.EACH; ++i) {
                Sum given[LANE_ROWS];
#pragma unroll
                for (u32 row = 0; row < LANE_ROWS; ++row)
                    given[row] = __shfl_sync(ALL_LANES, weights(row, i), giver, 4);
                const u32 line = others + (i / 2 * 8 + 2 * giver + i % 2) * LINE_BYTES;
#pragma unroll
                for (u32 j = 0; j < sums.EACH; j += 2) {
                    const Pair pair = shared_at<Pair>(line + column_of(j) * sizeof(Value));
#pragma unroll
                    for (u32 at = 0; at < 2 * LANE_ROWS; ++at) {
                        Sum& sum = sums(at / 2, j + at % 2);
                        sum = fma(given[at / 2], Sum(pair.values[at % 2]), sum);
                    }
                }
            }
        }
    }

    __device__ void add_to(Sums<8>& totals) {
        Sum own[LANE_ROWS] = {};
        weights.for_each([&](Sum weight, u32 row, u32) { own[row] += weight; });
#pragma unroll
        for (u32 row = 0; row < LANE_ROWS; ++row) totals(row, 0) += quad_sum(own[row]);
    }
};
