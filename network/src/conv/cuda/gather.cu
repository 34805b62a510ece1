// A convolution, its transpose, or the gradient of either for its features: each row of the result
// is the sum, over the taps, of one neighbour's row times that tap's matrix.
//
// A block owns ROWS places of the plan and COLUMNS channels, whose sums stay in registers until the
// end. A step is one line's worth of one tap: each warp copies its own rows' neighbours, and all
// copy the matrix. A block visits only the taps that one of its rows has, and within those a team
// of warps skips the taps that none of its own has.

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
    u32 first_place, group, first_column;
    const Chunk* matrices;

    __device__ explicit OwnTile(const Gathering& job) {
        const u32 slices = job.groups * job.column_tiles, slice = blockIdx.x % slices;
        first_place = blockIdx.x / slices * ROWS;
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
        const u32 line = first + lane_index() / LINE_CHUNKS;
        const i32 row = __shfl_sync(ALL_LANES, neighbor, line);
        start_copy(tile.place(warp_index() * WARP_ROWS + line, chunk),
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
            start_copy(tile.start + chunk * CHUNK_BYTES, matrix + chunk, true);
    }
}

// Adds the taps from `32 * word` on.
__device__ void add_taps(const Gathering& job, const OwnTile& share, u32 word, Sums& sums) {
    const Plan& plan = job.plan;
    const u32 place = lane_index() * MASK_ROWS % ROWS;
    const u32 mask = tap_mask(plan, word, share.first_place + place);
    const bool is_teams = place / TEAM_ROWS == warp_index() / Product::TEAM;
    const u32 blocks_taps = warp_or(mask), teams_taps = warp_or(is_teams ? mask : 0);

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
    pipeline<Product>(__popc(blocks_taps) * job.depths, sums, load, [&](u32 stage) {
        if (multiplying.is_among(teams_taps)) {
            Product::add_along_lines(sums, rows_in_stage(stage), matrix_in_stage(stage));
        } else {
            Product::finish(sums);
        }
        multiplying.advance(job.depths);
    });
}

// The matrices' columns are ordered so that a lane's sums make whole chunks of a row.
template <bool IS_RESCALED>
__device__ void store(const Gathering& job, const OwnTile& share, const u32 (&rows)[2 * ROW_BLOCKS],
                      Sums& sums) {
#pragma unroll
    for (u32 j = 0; j < COLUMN_BLOCKS; j += CHUNK / 2) {
        const u32 first = share.first_column + 8 * j + CHUNK * lane_in_quad();
#pragma unroll
        for (u32 i = 0; i < 2 * ROW_BLOCKS; ++i) {
            Sum chunk[CHUNK];
#pragma unroll
            for (u32 k = 0; k < CHUNK; ++k) chunk[k] = sums(i / 2, i % 2, j + k / 2, k % 2);
            const u64 run = u64(rows[i]) * job.groups + share.group;
            if (rows[i] < job.plan.rows) finish<IS_RESCALED>(job, share.group, run, first, chunk);
        }
    }
}

KERNEL __launch_bounds__(THREADS, BLOCKS) gather_products(__grid_constant__ const Gathering job) {
    const OwnTile share(job);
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
    job.rescalings ? store<true>(job, share, rows, sums) : store<false>(job, share, rows, sums);
}
