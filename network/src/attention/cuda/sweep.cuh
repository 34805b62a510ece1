// What all passes share. A block owns one head and ROWS consecutive places, whatever groups they
// are in, so small groups waste no tile. The places from its first one's span to its last one's
// stream through shared memory, gathered by the order. A warp passes over the steps that none of
// its places meet, and masks only those in which a span ends.
//
//                  streaming places ->
//     staying    | # # # . . . . . . . . . |      # is a score
//     places     | # # # . . . . . . . . . |      . is masked, or passed over
//        |       | . . . # # . . . . . . . |
//        v       | . . . # # . . . . . . . |
//                | . . . . . # # # # # # # |
//
// A pass is a struct with:
//
//     STAYING                         how many arrays stay: 1 or 2
//     Pass(job, part)                 may read global memory, while the first copies are under way
//     fill(job, first, end, stage)    starts any copies that it needs beside the streaming rows
//     add(job, part, staying, step)   adds one step to its sums
//     has_nan(), store(job, part)

constexpr Sum EXPONENT_SCALE = SCALE * 1.4426950408889634;

// The weight of a product that lies so far above its level.
inline __device__ f32 weight_of(f32 above) {
    f32 weight;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(weight) : "f"(above * f32(EXPONENT_SCALE)));
    return weight;
}
inline __device__ f64 weight_of(f64 above) { return exp2(above * EXPONENT_SCALE); }

inline __device__ Sum infinity() { return __int_as_float(0x7f800000); }

// What the backward pass knows of a query: its level, and the mean of its weights' gradients.
struct alignas(2 * sizeof(Sum)) OfQuery {
    Sum level, mean;
};

struct Span {
    u32 start, end;
};

inline __device__ Span span_at(const Job& job, u32 place) {
    const uint2 ends = __ldg(reinterpret_cast<const uint2*>(job.spans) + place);
    return {ends.x, ends.y};
}

// A warp's part of the places that stay. It may be empty.
struct Part {
    u32 first, end;

    __device__ explicit Part(Span own)
        : first(own.start + warp_index() * WARP_ROWS), end(own.end) {}

    __device__ bool has(u32 lane_row) const { return first + row_in_warp(lane_row) < end; }

    // The last place stands in for those that do not exist.
    __device__ u32 place(u32 lane_row) const { return min(first + row_in_warp(lane_row), end - 1); }

    // Where its rows of one of the staying arrays lie.
    static __device__ u32 lines(u32 array) {
        return STAGES * STAGE_BYTES + (array * ROWS + warp_index() * WARP_ROWS) * LINE_BYTES;
    }

    // Stores `factor(lane_row)` times the sums. They go through the lines of a staying array, and
    // so leave in whole chunks.
    template <class Factor>
    __device__ void store(const Job& job, u32 array, Sums<CHANNELS>& sums, Factor factor) const {
        const Deal<WARP_ROWS, WARP> deal(job, first, end);
        __syncwarp();
#pragma unroll
        for (u32 row = 0; row < LANE_ROWS; ++row) {
            const Sum by = factor(row);
            const u32 line = lines(array) + row_in_warp(row) * LINE_BYTES;
#pragma unroll
            for (u32 i = 0; i < sums.EACH; i += 2)
                shared_at<Pair>(line + column_of(i) * sizeof(Value)) = {
                    Value(sums(row, i) * by), Value(sums(row, i + 1) * by)};
        }
        __syncwarp();
        deal.store(job, lines(array), job.sums[array]);
    }
};

// STEP streaming places. A stage holds the lines of both arrays, and then what the pass adds.
struct Step {
    u32 first_place, stage, line;
    bool is_masked;

    __device__ u32 lines(u32 array) const { return stage + (array * LINES + line) * LINE_BYTES; }

    // With minus infinity where two places do not meet.
    __device__ Sums<STEP> masked(const Job& job, const Part& part, Sums<STEP> dots) const {
        if (!is_masked) return dots;
#pragma unroll
        for (u32 row = 0; row < LANE_ROWS; ++row) {
            const Span span = span_at(job, part.place(row));
#pragma unroll
            for (u32 i = 0; i < dots.EACH; ++i) {
                if (first_place + column_of(i) - span.start >= span.end - span.start)
                    dots(row, i) = -infinity();
            }
        }
        return dots;
    }
};

// Sums and stores the places `own`. If a NaN may have come from another group, it stores nothing
// and returns false.
template <class Pass>
__device__ bool sweep(const Job& job, Span own) {
    constexpr u32 AHEAD = STAGES > 1 ? STAGES - 1 : 1;
    const Part part(own);
    const Deal<ROWS, THREADS> own_rows(job, own.start, own.end);
    const Span top = span_at(job, own.start), bottom = span_at(job, own.end - 1);
    const Span warp_top = span_at(job, min(part.first, own.end - 1));
    const Span warp_bottom = span_at(job, min(part.first + WARP_ROWS, own.end) - 1);

    u32 unfilled = top.start, filling = 0;
    Deal<LINES, THREADS> next_rows(job, unfilled, bottom.end);
    const auto fill = [&] {
        if (unfilled < bottom.end) {
            const u32 stage = filling * STAGE_BYTES;
            next_rows.start_copies(job, job.streaming[0], stage);
            next_rows.start_copies(job, job.streaming[1], stage + LINES * LINE_BYTES);
            Pass::fill(job, unfilled, bottom.end, stage);
            unfilled += LINES;
            next_rows = {job, unfilled, bottom.end};
        }
        filling = filling == STAGES - 1 ? 0 : filling + 1;
        commit_copies();
    };
#pragma unroll
    for (u32 array = 0; array < Pass::STAYING; ++array)
        own_rows.start_copies(job, job.staying[array],
                              STAGES * STAGE_BYTES + array * ROWS * LINE_BYTES);
#pragma unroll
    for (u32 stage = 0; stage < AHEAD; ++stage) fill();
    Pass pass(job, part);
    await_copies<AHEAD - 1>();
    __syncthreads();

    const Staying staying[2] = {Staying(part.lines(0)), Staying(part.lines(Pass::STAYING - 1))};
    const u32 warp_end = part.first < own.end ? warp_bottom.end : 0;
#pragma unroll 1
    for (u32 first = top.start, stage = 0; first < bottom.end; first += LINES) {
        if constexpr (STAGES > 1) fill();
#pragma unroll 1
        for (u32 line = 0; line < LINES; line += STEP) {
            const u32 place = first + line;
            if (place + STEP <= warp_top.start || place >= warp_end) continue;
            const bool is_masked = place < warp_bottom.start || place + STEP > warp_top.end;
            pass.add(job, part, staying, {place, stage * STAGE_BYTES, line, is_masked});
        }
        stage = stage == STAGES - 1 ? 0 : stage + 1;
        if (first + LINES >= bottom.end) break;
        if constexpr (STAGES == 1) __syncthreads(), fill();
        await_copies<AHEAD - 1>();
        __syncthreads();
    }

    const bool has_one_span = top.start == bottom.start && top.end == bottom.end;
    if (!has_one_span && __syncthreads_or(pass.has_nan())) return false;
    pass.store(job, part);
    return true;
}

// A masked weight is 0, but 0 times a NaN or an infinity is NaN. So a block that ends with one
// starts again, and takes its places span by span, with no other group's rows in shared memory.
template <class Pass>
__device__ void run(const Job& job) {
    const u32 first = blockIdx.x / job.heads * ROWS, end = min(first + ROWS, job.rows);
#pragma unroll 1
    for (Span own = {first, end};;) {
        if (sweep<Pass>(job, own)) own.start = own.end;
        if (own.start == end) return;
        const Span span = span_at(job, own.start);
        for (own.end = own.start + 1; own.end < end; ++own.end) {
            const Span next = span_at(job, own.end);
            if (next.start != span.start || next.end != span.end) break;
        }
        __syncthreads();
    }
}
