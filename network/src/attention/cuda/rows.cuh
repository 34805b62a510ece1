// One head's rows, between their arrays and shared memory. There a row is a line, padded with zeros
// to whole steps of 16 channels. Rows move in chunks of 16 bytes.

constexpr u32 THREADS = WARPS * WARP, ROWS = WARPS * WARP_ROWS, ROW_BLOCKS = WARP_ROWS / 16;
constexpr u32 CHUNK = 16 / sizeof(Value), LINE_CHUNKS = LINE_BYTES / 16 - 1;
constexpr u32 CHANNELS = LINE_CHUNKS * CHUNK;
constexpr i32 NO_ROW = -1;

struct alignas(16) Chunk {
    Value values[CHUNK];

    __device__ Sum operator[](u32 i) const { return values[i]; }
};

struct alignas(2 * sizeof(Value)) Pair {
    Value values[2];
};

// A lane has this many of its warp's rows. Of each it holds two columns in every eight.
constexpr u32 LANE_ROWS = 2 * ROW_BLOCKS;

inline __device__ u32 row_in_warp(u32 lane_row) { return 8 * lane_row + quad(); }
inline __device__ u32 column_of(u32 i) { return i / 2 * 8 + 2 * lane_in_quad() + i % 2; }

inline __device__ Sum quad_sum(Sum value) {
    value += __shfl_xor_sync(ALL_LANES, value, 1);
    return value + __shfl_xor_sync(ALL_LANES, value, 2);
}

// A lane's share of WARP_ROWS x COLUMNS sums, in the blocks of cores.cuh.
template <u32 COLUMNS>
struct Sums {
    static constexpr u32 EACH = COLUMNS / 4;

    Sum blocks[ROW_BLOCKS][COLUMNS / 8][4] = {};

    __device__ Sum& operator()(u32 lane_row, u32 i) {
        return blocks[lane_row / 2][i / 2][lane_row % 2 * 2 + i % 2];
    }

    // Calls `visit(sum, lane_row, i)`.
    template <class Visit>
    __device__ void for_each(Visit visit) {
#pragma unroll
        for (u32 at = 0; at < LANE_ROWS * EACH; ++at)
            visit((*this)(at / EACH, at % EACH), at / EACH, at % EACH);
    }

    // Infinities of both signs count too.
    __device__ bool has_nan() {
        Sum total = 0;
        for_each([&](Sum sum, u32, u32) { total += sum; });
        return isnan(total);
    }
};

template <class T>
__device__ T& shared_at(u32 place) {
    return *reinterpret_cast<T*>(stages + place);
}

inline __device__ u32 head_index(const Job& job) { return blockIdx.x % job.heads; }

// Where a place's number lies, in an array by head and place.
inline __device__ u64 entry_of(const Job& job, u32 place) {
    return u64(head_index(job)) * job.rows + place;
}

inline __device__ Value* chunk_at(const Job& job, const Rows& rows, u32 row, u32 chunk) {
    const u8* start = rows.first + u64(row) * rows.step;
    return reinterpret_cast<Value*>(const_cast<u8*>(start)) +
           (head_index(job) * WIDTH + chunk * CHUNK);
}

// With zeros past the head's end.
inline __device__ Chunk load_chunk(const Job& job, const Rows& rows, u32 row, u32 chunk) {
    const Value* values = chunk_at(job, rows, row, chunk);
    Chunk loaded = {};
    if constexpr (IS_ALIGNED) {
        if (chunk < WIDTH / CHUNK)
            reinterpret_cast<uint4&>(loaded) = __ldg(reinterpret_cast<const uint4*>(values));
    } else {
#pragma unroll
        for (u32 i = 0; i < CHUNK; ++i) {
            if (chunk * CHUNK + i < WIDTH) loaded.values[i] = values[i];
        }
    }
    return loaded;
}

// The chunks of COUNT lines, dealt out among TEAM threads. It looks their rows up when it is made,
// so that a later copy need not wait for the order.
template <u32 COUNT, u32 TEAM>
struct Deal {
    static constexpr u32 TURNS = (COUNT * LINE_CHUNKS + TEAM - 1) / TEAM;

    i32 rows[TURNS];

    // Calls `visit(turn, line, chunk)`.
    template <class Visit>
    static __device__ void for_each(Visit visit) {
#pragma unroll
        for (u32 turn = 0; turn < TURNS; ++turn) {
            const u32 at = turn * TEAM + threadIdx.x % TEAM;
            if (at < COUNT * LINE_CHUNKS) visit(turn, at / LINE_CHUNKS, at % LINE_CHUNKS);
        }
    }

    // The lines from the place `first` on. Those from `end` on have no row.
    __device__ Deal(const Job& job, u32 first, u32 end) {
        for_each([&](u32 turn, u32 line, u32) {
            rows[turn] = first + line < end ? __ldg(job.order + first + line) : NO_ROW;
        });
    }

    __device__ void start_copies(const Job& job, const Rows& from, u32 lines) const {
        for_each([&](u32 turn, u32 line, u32 chunk) {
            const u32 place = lines + line * LINE_BYTES + 16 * chunk;
            const bool exists = rows[turn] != NO_ROW && chunk * CHUNK < WIDTH;
            if constexpr (IS_ALIGNED) {
                start_copy(place, chunk_at(job, from, max(rows[turn], 0), chunk), exists);
            } else {
                shared_at<Chunk>(place) =
                    exists ? load_chunk(job, from, rows[turn], chunk) : Chunk{};
            }
        });
    }

    __device__ void store(const Job& job, u32 lines, const Rows& to) const {
        for_each([&](u32 turn, u32 line, u32 chunk) {
            if (rows[turn] == NO_ROW || chunk * CHUNK >= WIDTH) return;
            const u32 place = lines + line * LINE_BYTES + 16 * chunk;
            Value* values = chunk_at(job, to, rows[turn], chunk);
            if constexpr (IS_ALIGNED) {
                *reinterpret_cast<uint4*>(values) = shared_at<uint4>(place);
            } else {
                for (u32 i = 0; i < min(CHUNK, WIDTH - chunk * CHUNK); ++i)
                    values[i] = shared_at<Chunk>(place).values[i];
            }
        });
    }
};
