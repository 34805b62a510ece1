// Tiles in shared memory, and the copies that fill them.
//
// A tile is a stack of lines, each LINE_BYTES of one row. A line is moved in chunks of 16 bytes,
// and its chunks are swizzled as Hopper's tensor cores expect. That also spares every other reader
// the bank conflicts. A block keeps STAGES sets of tiles, and fills some while it multiplies one.

constexpr u32 THREADS = WARPS * WARP;
constexpr u32 ROWS = WARPS * WARP_ROWS;
constexpr u32 LINE_CHUNKS = LINE_BYTES / CHUNK_BYTES;

// A warp sums WARP_ROWS x COLUMNS, in the blocks of cores.cuh.
constexpr u32 ROW_BLOCKS = WARP_ROWS / 16, COLUMN_BLOCKS = COLUMNS / 8;

struct Sums {
    Sum of_block[ROW_BLOCKS][4 * COLUMN_BLOCKS];

    __device__ Sum& operator()(u32 row_block, u32 half, u32 column_block, u32 odd) {
        return of_block[row_block][4 * column_block + 2 * half + odd];
    }
};

// Bytes from the start of `stages`.
struct Tile {
    u32 start;

    __device__ u32 place(u32 line, u32 chunk) const {
        return start + line * LINE_BYTES + CHUNK_BYTES * swizzled(line, chunk, LINE_CHUNKS);
    }

    // The place that is so many lines and chunks on, which must share no bits with `line` and
    // `chunk`. For constant ones the compiler gets this down to an instruction or none.
    __device__ u32 place(u32 line, u32 chunk, u32 lines_on, u32 chunks_on) const {
        const u32 turn = CHUNK_BYTES * swizzled(lines_on, chunks_on, LINE_CHUNKS);
        return start + (Tile{0}.place(line, chunk) ^ turn) + lines_on * LINE_BYTES;
    }
};

// Rows wider than a line: tiles of LINES lines, side by side.
template <u32 LINES>
struct Panels {
    static constexpr u32 PANEL_BYTES = LINES * LINE_BYTES;

    u32 start;

    __device__ u32 place(u32 line, u32 chunk) const {
        return Tile{start + chunk / LINE_CHUNKS * PANEL_BYTES}.place(line, chunk % LINE_CHUNKS);
    }

    // From `channel`, which is a multiple of four.
    __device__ Array<Sum, 4> four(u32 line, u32 channel) const {
        constexpr u32 RUN = CHUNK < 4 ? CHUNK : 4;
        struct alignas(RUN * sizeof(Value)) Run {
            Value values[RUN];
        };
        Array<Sum, 4> four;
#pragma unroll
        for (u32 first = 0; first < 4; first += RUN) {
            const u32 at =
                place(line, (channel + first) / CHUNK) + channel % CHUNK / RUN * sizeof(Run);
            const Run run = *reinterpret_cast<const Run*>(stages + at);
#pragma unroll
            for (u32 i = 0; i < RUN; ++i) four[first + i] = run.values[i];
        }
        return four;
    }
};

// Where sums lie when they are made from `Panels::four`: a lane's rows are four in a row.
struct InFours {
    static __device__ u32 row(u32 row_block, u32 half) {
        return warp_index() * WARP_ROWS + 4 * quad() + 2 * row_block + half;
    }

    static __device__ u32 column(u32 column_block, u32 odd) {
        return column_block / 4 * 32 + 8 * lane_in_quad() + 4 * odd + column_block % 4;
    }
};

// Where sums lie otherwise. The TEAM warps that multiply together take turns in blocks of rows.
template <u32 TEAM>
struct InBlocks {
    static __device__ u32 row(u32 row_block, u32 half) {
        const u32 team = warp_index() / TEAM, turn = row_block * TEAM + warp_index() % TEAM;
        return team * TEAM * WARP_ROWS + 16 * turn + 8 * half + quad();
    }

    static __device__ u32 column(u32 column_block, u32 odd) {
        return 8 * column_block + 2 * lane_in_quad() + odd;
    }
};

// Runs `steps` steps. `load(stage)` starts the copies of the next step that has none yet.
// `multiply(stage, fill)` uses the oldest, and calls `fill()` first or nearly so. A product may go
// on reading for `Product::LAG` more steps.
template <class Product, class Load, class Multiply>
__device__ void pipeline(u32 steps, Sums& sums, Load load, Multiply multiply) {
    constexpr u32 AHEAD = STAGES - 1 - Product::LAG;
    u32 loaded = 0, filling = 0;
    const auto fill = [&] {
        if (loaded++ < steps) load(filling);
        filling = filling == STAGES - 1 ? 0 : filling + 1;
        commit_copies();
    };
#pragma unroll 1
    for (u32 step = 0; step < AHEAD; ++step) fill();
#pragma unroll 1
    for (u32 step = 0, stage = 0; step < steps; ++step) {
        await_copies<AHEAD - 1>();
        Product::publish_copies();
        __syncthreads();
        multiply(stage, fill);
        stage = stage == STAGES - 1 ? 0 : stage + 1;
    }
    Product::finish(sums);
}

// A product that is done when it returns, and in which each warp works alone.
struct Synchronous {
    static constexpr u32 TEAM = 1, LAG = 0;

    static __device__ void publish_copies() {}
    static __device__ void read_ahead(Tile) {}
    static __device__ void finish(Sums&) {}
};
