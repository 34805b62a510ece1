// The result. Queries stay, while keys and values stream by.
//
// A row's weights are measured against the greatest product that it has seen. Moving that means
// scaling all its sums, so it is put off until a weight would pass 2^HEADROOM, which f16 holds.

constexpr Sum HEADROOM = 8;
constexpr Sum LOWEST = SAME_TYPE<Sum, f64> ? -1.7976931348623157e308 : -3.4028234663852886e38;

inline __device__ f32 binary_log(f32 total) { return __log2f(total); }
inline __device__ f64 binary_log(f64 total) { return log2(total); }

struct Forward {
    static constexpr u32 STAYING = 1;

    Sums<CHANNELS> sums;
    Sums<8> totals;
    Sum most[LANE_ROWS];

    __device__ Forward(const Job&, const Part&) {
        for (Sum& product : most) product = LOWEST;
    }

    static __device__ void fill(const Job&, u32, u32, u32) {}

    __device__ void rise_to(const Sum (&highest)[LANE_ROWS]) {
        Sum shrink[LANE_ROWS];
#pragma unroll
        for (u32 row = 0; row < LANE_ROWS; ++row) {
            Sum now = fmax(highest[row], __shfl_xor_sync(ALL_LANES, highest[row], 1));
            now = fmax(now, __shfl_xor_sync(ALL_LANES, now, 2));
            shrink[row] = weight_of(most[row] - now);
            totals(row, 0) *= shrink[row];
            most[row] = now;
        }
        sums.for_each([&](Sum& sum, u32 row, u32) { sum *= shrink[row]; });
    }

    __device__ void add(const Job& job, const Part& part, const Staying* staying,
                        const Step& step) {
        Sums<STEP> dots = step.masked(job, part, staying[0].dots(step.lines(0)));
        Sum highest[LANE_ROWS];
        bool is_too_high = false;
#pragma unroll
        for (u32 row = 0; row < LANE_ROWS; ++row) {
            highest[row] = most[row];
#pragma unroll
            for (u32 i = 0; i < dots.EACH; ++i) highest[row] = fmax(highest[row], dots(row, i));
            is_too_high |= highest[row] - most[row] > HEADROOM / EXPONENT_SCALE;
        }
        if (__any_sync(ALL_LANES, is_too_high)) rise_to(highest);

        dots.for_each([&](Sum& dot, u32 row, u32) { dot = weight_of(dot - most[row]); });
        Weights weights(dots);
        weights.mix(sums, step.lines(1));
        weights.add_to(totals);
    }

    __device__ bool has_nan() { return sums.has_nan(); }

    __device__ void store(const Job& job, const Part& part) {
        part.store(job, 0, sums, [&](u32 row) { return 1 / totals(row, 0); });
#pragma unroll
        for (u32 row = 0; row < LANE_ROWS; ++row) {
            if (part.has(row) && lane_in_quad() == 0)
                reinterpret_cast<Sum*>(job.levels)[entry_of(job, part.place(row))] =
                    most[row] + binary_log(totals(row, 0)) * (1 / EXPONENT_SCALE);
        }
    }
};

KERNEL __launch_bounds__(THREADS) attend(__grid_constant__ const Job job) { run<Forward>(job); }
