// Partial sums of a weight's gradient: for one tap, the outer products of its pairs' two rows.
//
// A block owns one partial sum's ROWS target channels and COLUMNS source channels. A step is PAIRS
// pairs, of which each warp copies its share. The pairs are listed, so no product is wasted.

using Operand = Panels<PAIRS>;

constexpr u32 WARP_PAIRS = PAIRS / WARPS;
constexpr u32 STAGE_BYTES = PAIRS * (ROWS + COLUMNS) * sizeof(Value);

inline __device__ Operand targets_in_stage(u32 stage) { return {stage * STAGE_BYTES}; }
inline __device__ Operand sources_in_stage(u32 stage) {
    return {stage * STAGE_BYTES + PAIRS * ROWS * u32(sizeof(Value))};
}

// Copies WIDTH channels of one side of the pairs.
template <u32 WIDTH>
struct Reader {
    static constexpr u32 CHUNKS = WIDTH / CHUNK;
    static_assert(WARP_PAIRS <= WARP && WARP_PAIRS * LINE_CHUNKS % WARP == 0 &&
                  CHUNKS % LINE_CHUNKS == 0);

    const Side& side;
    const Chunk* first;
    u32 row_chunks, chunks_left;
    // Of the warp's pair `lane_index() % WARP_PAIRS` in the next step, which is read a step early.
    i32 row;

    __device__ Reader(const Side& side, u32 groups, u32 group, u32 first_channel)
        : side(side),
          first(reinterpret_cast<const Chunk*>(side.values) + group * side.chunks +
                first_channel / CHUNK),
          row_chunks(groups * side.chunks),
          chunks_left(side.chunks - first_channel / CHUNK) {}

    __device__ void look_up(const PairSteps& turns) {
        const u64 pair = turns.next_pair + warp_index() * WARP_PAIRS + lane_index() % WARP_PAIRS;
        row = pair < turns.end_pair ? __ldg(side.rows + pair) : NO_NEIGHBOR;
    }

    // A lane takes the same chunk of each of a row's lines.
    __device__ void copy_to(Operand operand) const {
#pragma unroll
        for (u32 i = 0; i < WARP_PAIRS * LINE_CHUNKS; i += WARP) {
            const u32 line = (i + lane_index()) / LINE_CHUNKS, own = lane_index() % LINE_CHUNKS;
            const i32 from = __shfl_sync(ALL_LANES, row, line);
            const Chunk* start = first + own + u64(u32(max(from, 0))) * row_chunks;
#pragma unroll
            for (u32 chunk = 0; chunk < CHUNKS; chunk += LINE_CHUNKS) {
                start_copy(operand.place(warp_index() * WARP_PAIRS + line, own + chunk),
                           start + chunk, from != NO_NEIGHBOR && own + chunk < chunks_left);
            }
        }
    }
};

KERNEL __launch_bounds__(THREADS, BLOCKS) sum_outer_products(__grid_constant__ const Outer job) {
    const u32 height = job.target.channels, width = job.source.channels;
    const u32 across = (width + COLUMNS - 1) / COLUMNS, tiles = (height + ROWS - 1) / ROWS * across;
    const u32 tile = blockIdx.x % tiles, matrix = blockIdx.x / tiles, group = matrix % job.groups;
    const u32 top = tile / across * ROWS, left = tile % across * COLUMNS;

    PairSteps turns(job.slots, matrix / job.groups, PAIRS);
    Reader<ROWS> targets(job.target, job.groups, group, top);
    Reader<COLUMNS> sources(job.source, job.groups, group, left);
    targets.look_up(turns), sources.look_up(turns);
    const auto load = [&](u32 stage) {
        targets.copy_to(targets_in_stage(stage)), sources.copy_to(sources_in_stage(stage));
        turns.next_pair += turns.stride;
        targets.look_up(turns), sources.look_up(turns);
    };
    Pace pace(IS_PACED ? job.clocks : nullptr, matrix / job.groups / job.slots.len, job.laps,
              turns.steps);
    Sums sums = {};
    pipeline<Product>(turns.steps, sums, load, [&](u32 stage, auto fill) {
        fill();
        Product::add_across_lines(sums, targets_in_stage(stage), sources_in_stage(stage));
        if (IS_PACED) pace.step();
    });
    pace.leave();

    // Of joined groups, only the products within each are kept.
    const u32 own_height = height / job.joined, own_width = width / job.joined;
    Sum* partial = reinterpret_cast<Sum*>(job.partials) + u64(matrix) * height * own_width;
#pragma unroll
    for (u32 i = 0; i < 2 * ROW_BLOCKS; ++i) {
        const u32 row = top + Product::AcrossLines::row(i / 2, i % 2);
        const u32 own_left = left - row / own_height * own_width;
#pragma unroll
        for (u32 j = 0; j < 2 * COLUMN_BLOCKS; ++j) {
            const u32 column = own_left + Product::AcrossLines::column(j / 2, j % 2);
            if (row < height && column < own_width)
                partial[u64(row) * own_width + column] = sums(i / 2, i % 2, j / 2, j % 2);
        }
    }
}
