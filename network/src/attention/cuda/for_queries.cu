// The queries' gradient. Queries and upstream stay, while keys and values stream by.
//
// A score's gradient is its weight times how far that weight's gradient lies above the row's
// weighted mean of those. That mean is the product of the row's result with its upstream.

struct ForQueries {
    static constexpr u32 STAYING = 2;

    Sums<CHANNELS> sums;
    OfQuery own[LANE_ROWS];

    __device__ ForQueries(const Job& job, const Part& part) {
#pragma unroll
        for (u32 lane_row = 0; lane_row < LANE_ROWS; ++lane_row) {
            const u32 place = part.place(lane_row), row = __ldg(job.order + place);
            const Sum level =
                __ldg(reinterpret_cast<const Sum*>(job.levels) + entry_of(job, place));
            Sum mean = 0;
#pragma unroll
            for (u32 first = 0; first < LINE_CHUNKS; first += 4) {
                const u32 chunk = first + lane_in_quad();
                const Chunk result = load_chunk(job, job.result, row, chunk);
                const Chunk upstream = load_chunk(job, job.staying[1], row, chunk);
#pragma unroll
                for (u32 i = 0; i < CHUNK; ++i) mean = fma(result[i], upstream[i], mean);
            }
            own[lane_row] = {level, quad_sum(mean)};
            // A row that does not exist gets no weights.
            if (!part.has(lane_row)) own[lane_row].level = infinity();
        }
    }

    static __device__ void fill(const Job&, u32, u32, u32) {}

    __device__ void add(const Job& job, const Part& part, const Staying* staying,
                        const Step& step) {
        Sums<STEP> dots = step.masked(job, part, staying[0].dots(step.lines(0)));
        Sums<STEP> gradients = staying[1].dots(step.lines(1));
        gradients.for_each([&](Sum& gradient, u32 row, u32 i) {
            gradient = weight_of(dots(row, i) - own[row].level) * (gradient - own[row].mean);
        });
        Weights(gradients).mix(sums, step.lines(0));
    }

    __device__ bool has_nan() { return sums.has_nan(); }

    __device__ void store(const Job& job, const Part& part) {
        part.store(job, 0, sums, [](u32) { return Sum(SCALE); });
#pragma unroll
        for (u32 row = 0; row < LANE_ROWS; ++row) {
            if (part.has(row) && lane_in_quad() == 0)
                reinterpret_cast<OfQuery*>(job.of_queries)[entry_of(job, part.place(row))] =
                    own[row];
        }
    }
};

KERNEL __launch_bounds__(THREADS) attend(__grid_constant__ const Job job) { run<ForQueries>(job); }
