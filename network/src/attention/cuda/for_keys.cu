// The keys' and the values' gradients. Those stay, while queries and upstream stream by. So the
// scores are the transpose of the other passes', and each column has a level of its own.

struct ForKeys {
    static constexpr u32 STAYING = 2;

    Sums<CHANNELS> for_keys, for_values;

    __device__ ForKeys(const Job&, const Part&) {}

    static __device__ u32 place_of_query(u32 stage, u32 line) {
        return stage + 2 * LINES * LINE_BYTES + line * sizeof(OfQuery);
    }

    static __device__ void fill(const Job& job, u32 first, u32 end, u32 stage) {
        static_assert(LINES <= THREADS, "a thread for each line");
        if (threadIdx.x >= LINES) return;
        const u32 place = first + threadIdx.x;
        const auto* all = reinterpret_cast<const OfQuery*>(job.of_queries);
        start_small_copy(place_of_query(stage, threadIdx.x),
                         all + entry_of(job, min(place, end - 1)), place < end);
    }

    __device__ void add(const Job& job, const Part& part, const Staying* staying,
                        const Step& step) {
        Sums<STEP> weights = step.masked(job, part, staying[0].dots(step.lines(0)));
        Sums<STEP> gradients = staying[1].dots(step.lines(1));
#pragma unroll
        for (u32 i = 0; i < weights.EACH; ++i) {
            const OfQuery query =
                shared_at<OfQuery>(place_of_query(step.stage, step.line + column_of(i)));
#pragma unroll
            for (u32 row = 0; row < LANE_ROWS; ++row) {
                weights(row, i) = weight_of(weights(row, i) - query.level);
                gradients(row, i) = weights(row, i) * (gradients(row, i) - query.mean);
            }
        }
        Weights(weights).mix(for_values, step.lines(1));
        Weights(gradients).mix(for_keys, step.lines(0));
    }

    __device__ bool has_nan() { return for_keys.has_nan() || for_values.has_nan(); }

    __device__ void store(const Job& job, const Part& part) {
        part.store(job, 0, for_keys, [](u32) { return Sum(SCALE); });
        part.store(job, 1, for_values, [](u32) { return Sum(1); });
    }
};

KERNEL __launch_bounds__(THREADS) attend(__grid_constant__ const Job job) { run<ForKeys>(job); }
