// As `gather.cu`, for rows of at most four chunks. Those would leave most of a tile empty, so here
// they go straight from memory into the tensor cores' registers.
//
// A warp works alone, on 32 places and the taps that those have. A product is the same in any order
// of its depth, so each lane of a quad supplies one whole chunk of it: of the quad's four rows, and
// of one column in every eight. Where a row has fewer than four chunks, the lanes take several taps
// at once.

constexpr u32 THREADS = WARPS * WARP, COLUMN_BLOCKS = COLUMNS / 8;
constexpr u32 LINE_CHUNKS = LINE_BYTES / CHUNK_BYTES, STEP_TAPS = 4 / LINE_CHUNKS;
// The channels that follow each other among a lane's sums.
constexpr u32 RUN = CHUNK < 2 * COLUMN_BLOCKS ? CHUNK : 2 * COLUMN_BLOCKS;
constexpr u32 NO_TAP = 0xffffffff;
static_assert(WARP_ROWS == MASK_ROWS);

// Deals out the taps of a warp's places.
struct Taps {
    const Plan& plan;
    const u32 first_place;
    u32 word = 0, left = tap_mask(plan, 0, first_place);

    // This lane's tap in the next step.
    __device__ u32 next() {
        u32 own = NO_TAP;
#pragma unroll
        for (u32 turn = 0; turn < STEP_TAPS; ++turn) {
            while (left == 0 && 32 * (word + 1) < plan.taps)
                left = tap_mask(plan, ++word, first_place);
            if (left != 0 && turn == lane_in_quad() / LINE_CHUNKS)
                own = 32 * word + __ffs(left) - 1;
            left &= left - 1;
        }
        return own;
    }
};

// One group's rows, and its matrices for one tile of columns.
struct Operands {
    const Gathering& job;
    const u32 slice = blockIdx.x % (job.groups * job.column_tiles);
    const u32 group = slice / job.column_tiles, first_column = slice % job.column_tiles * COLUMNS;

    __device__ const Chunk* row(u32 row, u32 chunk) const {
        return reinterpret_cast<const Chunk*>(job.features) + (group * job.chunks + chunk) +
               u64(row) * (job.groups * job.chunks);
    }

    __device__ const Chunk* column(u32 tap, u32 line, u32 chunk) const {
        return reinterpret_cast<const Chunk*>(job.matrices) +
               (u64(slice) * job.plan.taps + tap) * (COLUMNS * LINE_CHUNKS) +
               (line * LINE_CHUNKS + swizzled(line, chunk, LINE_CHUNKS));
    }
};

struct Sums {
    static constexpr u32 EACH = 2 * COLUMN_BLOCKS;

    Sum blocks[2][COLUMN_BLOCKS][4] = {};

    // Of the quad's `row`, the lane's `i`-th.
    __device__ Sum& operator()(u32 row, u32 i) {
        return blocks[row / 2][i / 2][row % 2 * 2 + i % 2];
    }

    static __device__ u32 column(u32 i) { return (i / RUN * 4 + lane_in_quad()) * RUN + i % RUN; }
};

inline __device__ uint4 load_if(bool exists, const Chunk* chunk) {
    return exists ? __ldg(reinterpret_cast<const uint4*>(chunk)) : uint4{};
}

// `place` is the first of the quad's.
__device__ void add_taps(const Operands& operands, u32 place, Sums& sums) {
    const Plan& plan = operands.job.plan;
    const u32 chunk = lane_in_quad() % LINE_CHUNKS;
    const auto neighbors_at = [&](u32 tap) {
        const int4* four =
            reinterpret_cast<const int4*>(plan.neighbors + u64(tap) * plan.places + place);
        return tap != NO_TAP && chunk < operands.job.chunks
                   ? __ldcs(four)
                   : int4{NO_NEIGHBOR, NO_NEIGHBOR, NO_NEIGHBOR, NO_NEIGHBOR};
    };
    Taps taps = {plan, place};
    u32 tap = taps.next();
    int4 neighbors = neighbors_at(tap);
    while (__any_sync(ALL_LANES, tap != NO_TAP)) {
        const i32 from[] = {neighbors.x, neighbors.y, neighbors.z, neighbors.w};
        uint4 rows[4], columns[COLUMN_BLOCKS];
#pragma unroll
        for (u32 i = 0; i < 4; ++i)
            rows[i] = load_if(from[i] != NO_NEIGHBOR, operands.row(from[i], chunk));
#pragma unroll
        for (u32 j = 0; j < COLUMN_BLOCKS; ++j)
            columns[j] =
                load_if(tap != NO_TAP, operands.column(tap, quad(), chunk) + 8 * LINE_CHUNKS * j);
        tap = taps.next();
        neighbors = neighbors_at(tap);
#pragma unroll
        for (u32 i = 0; i < 2; ++i) {
            const uint4 top = rounded(rows[2 * i]), bottom = rounded(rows[2 * i + 1]);
#pragma unroll
            for (u32 j = 0; j < COLUMN_BLOCKS; ++j) {
                multiply_block(sums.blocks[i][j], {top.x, bottom.x, top.y, bottom.y}, columns[j].x,
                               columns[j].y);
                multiply_block(sums.blocks[i][j], {top.z, bottom.z, top.w, bottom.w}, columns[j].z,
                               columns[j].w);
            }
        }
    }
}

// Joined groups meet each other's channels with weights of 0, but 0 times a NaN or an infinity is
// NaN. So each such sum is found again from its own channels.
__device__ void mend_nans(const Operands& operands, u32 place, Sums& sums) {
    const Gathering& job = operands.job;
    u32 nans = 0;
#pragma unroll
    for (u32 at = 0; at < 4 * Sums::EACH; ++at)
        nans |= u32(isnan(sums(at / Sums::EACH, at % Sums::EACH))) << at;
    for (; nans != 0; nans &= nans - 1) {
        const u32 at = __ffs(nans) - 1, i = at % Sums::EACH;
        const u32 line = i / 2 * 8 + 2 * lane_in_quad() + i % 2;
        const u32 output = min(operands.first_column + Sums::column(i), job.outputs - 1);
        const u32 first = output / job.own_outputs * job.own_inputs;
        Sum sum = 0;
#pragma unroll 1
        for (u32 tap = 0; tap < job.plan.taps; ++tap) {
            const i32 row = neighbor_at(job.plan, tap, place + at / Sums::EACH);
#pragma unroll 1
            for (u32 input = first; row != NO_NEIGHBOR && input < first + job.own_inputs; ++input)
                sum += Sum(operands.row(row, input / CHUNK)->values[input % CHUNK]) *
                       operands.column(tap, line, input / CHUNK)->values[input % CHUNK];
        }
#pragma unroll
        for (u32 other = 0; other < 4 * Sums::EACH; ++other) {
            if (other == at) sums(other / Sums::EACH, other % Sums::EACH) = sum;
        }
    }
}

KERNEL __launch_bounds__(THREADS, BLOCKS) gather_products(__grid_constant__ const Gathering job) {
    const Operands operands = {job};
    const u32 tile = blockIdx.x / (job.groups * job.column_tiles);
    const u32 place = (tile * WARPS + warp_index()) * WARP_ROWS + 4 * quad();
    await_earlier_kernels();
    Sums sums;
    add_taps(operands, place, sums);
    if (job.own_outputs < job.outputs) mend_nans(operands, place, sums);

    const u32 live_rows = live_rows_of(job.plan);
#pragma unroll
    for (u32 i = 0; i < 4; ++i) {
        const u32 row = row_at(job.plan, place + i);
        if (row >= job.plan.rows) continue;
#pragma unroll
        for (u32 first = 0; first < Sums::EACH; first += RUN) {
            Sum run[RUN];
#pragma unroll
            for (u32 k = 0; k < RUN; ++k) run[k] = sums(i, first + k);
            finish_any(job, operands.group, row, row < live_rows,
                       operands.first_column + Sums::column(first), run);
        }
    }
}
