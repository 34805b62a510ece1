// A convolution, its transpose, or the gradient of either for its features: each row of the result
// is the sum, over the taps, of one neighbour's row times that tap's matrix.
//
// A block owns ROWS places of the plan and COLUMNS channels, whose sums stay in registers until the
// end. A step is one line's worth of one tap: each warp copies its own rows' neighbours, and all
// copy the matrix. A block visits only the taps that one of its rows has, and within those a team
// of warps skips the taps that none of its own has.
//
// Few rows would leave the card idle, so there several blocks *split* a tile's taps. The last of
// them to end adds up their sums, in a fixed order.

constexpr u32 TEAM_ROWS = Product::TEAM * WARP_ROWS;
constexpr u32 MATRIX_CHUNKS = COLUMNS * LINE_CHUNKS;
constexpr u32 STAGE_BYTES = (ROWS + COLUMNS) * LINE_BYTES;

inline __device__ Tile rows_in_stage(u32 stage) { return {stage * STAGE_BYTES}; }
inline __device__ Tile matrix_in_stage(u32 stage) {
    return {stage * STAGE_BYTES + ROWS * LINE_BYTES};
}

// Counts through the steps of a set of up to 32 taps.
struct Cursor {
    u32 taps;
    u32 depth = 0;

    __device__ u32 tap() const { return __ffs(taps) - 1; }
    __device__ bool is_among(u32 others) const { return taps & -taps & others; }

    __device__ void advance(u32 depths) {
        if (++depth == depths) depth = 0, taps &= taps - 1;
    }
};

// Which part of the result a block owns.
struct OwnTile {
    u32 number, split, first_place, group, first_column;
    const Chunk* matrices;

    __device__ explicit OwnTile(const Gathering& job) {
        number = blockIdx.x / job.splits, split = blockIdx.x % job.splits;
        const u32 slices = job.groups * job.column_tiles, slice = number % slices;
        first_place = number / slices * ROWS;
        group = slice / job.column_tiles;
        first_column = slice % job.column_tiles * COLUMNS;
        matrices = reinterpret_cast<const Chunk*>(job.matrices) +
                   u64(slice) * job.plan.taps * job.depths * MATRIX_CHUNKS;
    }
};

// `neighbor` is that of the warp's row `lane_index() % WARP_ROWS`.
__device__ void copy_rows(const Gathering& job, u32 group, i32 neighbor, u32 depth, Tile tile) {
    const u32 chunk = lane_index() % LINE_CHUNKS, in_group = depth * LINE_CHUNKS + chunk;
    const Chunk* column =
        reinterpret_cast<const Chunk*>(job.features) + group * job.chunks + in_group;
#pragma unroll
    for (u32 first = 0; first < WARP_ROWS; first += WARP / LINE_CHUNKS) {
        const u32 line = lane_index() / LINE_CHUNKS;
        const i32 row = __shfl_sync(ALL_LANES, neighbor, first + line);
        start_copy(tile.place(warp_index() * WARP_ROWS + line, chunk, first, 0),
                   column + u64(u32(max(row, 0))) * (job.groups * job.chunks),
                   row != NO_NEIGHBOR && in_group < job.chunks);
    }
}

// The matrices are swizzled already.
__device__ void copy_matrix(const Chunk* matrix, Tile tile) {
#pragma unroll
    for (u32 first = 0; first < MATRIX_CHUNKS; first += THREADS) {
        const u32 chunk = first + threadIdx.x;
        if (MATRIX_CHUNKS % THREADS == 0 || chunk < MATRIX_CHUNKS)
            start_copy(tile.start + threadIdx.x * CHUNK_BYTES + first * CHUNK_BYTES,
                       matrix + threadIdx.x + first, true);
    }
}

// The splits take the taps in turn. The whole warp calls it.
inline __device__ u32 taps_of_split(u32 taps, u32 split, u32 splits) {
    if (splits == 1) return taps;
    const u32 rank = __popc(taps & ((1u << lane_index()) - 1));
    return taps & __ballot_sync(ALL_LANES, rank % splits == split);
}

// Adds the taps from `32 * word` on.
__device__ void add_taps(const Gathering& job, const OwnTile& share, u32 word, Sums& sums) {
    const Plan& plan = job.plan;
    const u32 place = lane_index() * MASK_ROWS % ROWS;
    // The last tile may reach past the places, by whole teams.
    const bool exists = share.first_place + place < plan.places;
    const u32 mask = exists ? tap_mask(plan, word, share.first_place + place) : 0;
    const bool is_teams = place / TEAM_ROWS == warp_index() / Product::TEAM;
    const u32 blocks_taps = taps_of_split(warp_or(mask), share.split, job.splits);
    const u32 teams_taps = warp_or(is_teams ? mask : 0) & blocks_taps;

    const u32 my_place = share.first_place + warp_index() * WARP_ROWS + lane_index() % WARP_ROWS;
    const auto first_neighbor = [&](u32 taps) {
        return taps ? neighbor_at(plan, 32 * word + __ffs(taps) - 1, my_place) : NO_NEIGHBOR;
    };
    i32 neighbor, next_neighbor = first_neighbor(teams_taps);
    Cursor loading = {blocks_taps}, multiplying = {blocks_taps};

    const auto load = [&](u32 stage) {
        if (loading.is_among(teams_taps)) {
            if (loading.depth == 0) {
                neighbor = next_neighbor;
                next_neighbor = first_neighbor(loading.taps & loading.taps - 1 & teams_taps);
            }
            copy_rows(job, share.group, neighbor, loading.depth, rows_in_stage(stage));
        }
        const u64 step = u64(32 * word + loading.tap()) * job.depths + loading.depth;
        copy_matrix(share.matrices + step * MATRIX_CHUNKS, matrix_in_stage(stage));
        loading.advance(job.depths);
    };
    pipeline<Product>(__popc(blocks_taps) * job.depths, sums, load, [&](u32 stage, auto fill) {
        Product product;
        product.read_ahead(rows_in_stage(stage));
        fill();
        if (multiplying.is_among(teams_taps)) {
            const u32 chunks = min(job.chunks - multiplying.depth * LINE_CHUNKS, LINE_CHUNKS);
            product.add_along_lines(sums, rows_in_stage(stage), matrix_in_stage(stage), chunks);
        } else {
            Product::finish(sums);
        }
        multiplying.advance(job.depths);
    });
}

// True in the one block of a tile that ends last, whose sums are then those of all.
__device__ bool join_splits(const Gathering& job, const OwnTile& share, Sums& sums) {
    constexpr u32 RUN = sizeof(uint4) / sizeof(Sum), RUNS = sizeof(Sums) / sizeof(uint4);
    struct alignas(sizeof(uint4)) Run {
        Sum sums[RUN];
    };
    const auto own = [&](u32 run, u32 i) -> Sum& {
        return sums
            .of_block[(run * RUN + i) / (4 * COLUMN_BLOCKS)][(run * RUN + i) % (4 * COLUMN_BLOCKS)];
    };
    const auto runs_of = [&](u32 split) {
        const u64 block = u64(share.number) * job.splits + split;
        return reinterpret_cast<uint4*>(job.partials) + block * RUNS * THREADS + threadIdx.x;
    };
#pragma unroll
    for (u32 run = 0; run < RUNS; ++run) {
        Run values;
#pragma unroll
        for (u32 i = 0; i < RUN; ++i) values.sums[i] = own(run, i), own(run, i) = 0;
        __stcg(runs_of(share.split) + run * THREADS, reinterpret_cast<const uint4&>(values));
    }
    if (!is_last_block(job.tickets + share.number, job.splits)) return false;
    if (threadIdx.x == 0) job.tickets[share.number] = 0;
#pragma unroll 1
    for (u32 split = 0; split < job.splits; ++split) {
#pragma unroll
        for (u32 run = 0; run < RUNS; ++run) {
            const uint4 bits = __ldcg(runs_of(split) + run * THREADS);
#pragma unroll
            for (u32 i = 0; i < RUN; ++i) own(run, i) += reinterpret_cast<const Run&>(bits).sums[i];
        }
    }
    return true;
}

// The matrices' columns are ordered so that a lane's sums make whole chunks of a row.
template <bool IS_RESCALED>
__device__ void store(const Gathering& job, const OwnTile& share, const u32 (&rows)[2 * ROW_BLOCKS],
                      u32 live_rows, Sums& sums) {
#pragma unroll
    for (u32 j = 0; j < COLUMN_BLOCKS; j += CHUNK / 2) {
        const u32 first = share.first_column + 8 * j + CHUNK * lane_in_quad();
#pragma unroll
        for (u32 i = 0; i < 2 * ROW_BLOCKS; ++i) {
            Sum chunk[CHUNK];
#pragma unroll
            for (u32 k = 0; k < CHUNK; ++k) chunk[k] = sums(i / 2, i % 2, j + k / 2, k % 2);
            const u64 run = u64(rows[i]) * job.groups + share.group;
            if (rows[i] < live_rows) finish<IS_RESCALED>(job, share.group, run, first, chunk);
        }
    }
}

// Padding rows have the places of their numbers.
__device__ void clear_padding(const Gathering& job, const OwnTile& share, u32 live_rows) {
    for (u32 at = threadIdx.x; at < ROWS * COLUMNS / CHUNK; at += THREADS) {
        const u32 row = share.first_place + at / (COLUMNS / CHUNK);
        const u32 first = share.first_column + at % (COLUMNS / CHUNK) * CHUNK;
        if (row >= live_rows && row < job.plan.rows)
            finish_padding<CHUNK>(job, u64(row) * job.groups + share.group, first);
    }
}

KERNEL __launch_bounds__(THREADS, BLOCKS) gather_products(__grid_constant__ const Gathering job) {
    const OwnTile share(job);
    await_earlier_kernels();
    u32 rows[2 * ROW_BLOCKS];
#pragma unroll
    for (u32 i = 0; i < 2 * ROW_BLOCKS; ++i)
        rows[i] = row_at(job.plan, share.first_place + InBlocks<Product::TEAM>::row(i / 2, i % 2));
    Sums sums = {};
#pragma unroll 1
    for (u32 word = 0; 32 * word < job.plan.taps; ++word) {
        // The last word's tiles may still be being read.
        if (word > 0) __syncthreads();
        add_taps(job, share, word, sums);
    }
    const u32 live_rows = live_rows_of(job.plan);
    if (share.split == 0 && share.first_place + ROWS > live_rows)
        clear_padding(job, share, live_rows);
    if (share.first_place >= live_rows || (job.splits > 1 && !join_splits(job, share, sums)))
        return;
    job.rescalings ? store<true>(job, share, rows, live_rows, sums)
                   : store<false>(job, share, rows, live_rows, sums);
}
