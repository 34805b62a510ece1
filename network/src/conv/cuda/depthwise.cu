// Layers in which each channel keeps to itself, and the gradient of a bias. They do too little
// arithmetic for tiles to pay, so a thread reads one chunk of a row straight from memory.

// The pairs that a thread asks for before it uses the first.
constexpr u32 IN_FLIGHT = 4;
// The taps of a place that a thread looks up in one round.
constexpr u32 LOOKED_UP = 8;
static_assert(32 % LOOKED_UP == 0);

inline __device__ void add_products(Sum (&sums)[CHUNK], const Chunk& a, const Chunk& b) {
#pragma unroll
    for (u32 i = 0; i < CHUNK; ++i) sums[i] += Sum(a.values[i]) * b.values[i];
}

// Adds the products of `len` pairs. `next(i)` gives where the chunks of one lie. It is called in
// order, and again for the last.
template <class Next>
__device__ void add_pairs(Sum (&sums)[CHUNK], u32 len, Next next) {
    for (u32 first = 0; first < len; first += IN_FLIGHT) {
        Chunk chunks[IN_FLIGHT][2];
#pragma unroll
        for (u32 i = 0; i < IN_FLIGHT; ++i) {
            const Array<const Chunk*, 2> pair = next(min(first + i, len - 1));
            chunks[i][0] = load_chunk(pair[0]), chunks[i][1] = load_chunk(pair[1]);
        }
#pragma unroll
        for (u32 i = 0; i < IN_FLIGHT; ++i) {
            if (first + i < len) add_products(sums, chunks[i][0], chunks[i][1]);
        }
    }
}

// As `gather_products`. A team of `width` threads owns as many chunks of one place.
//
// Under a large kernel, a place lacks most of the taps that those around it have. So in each round
// the block first lists the pairs that exist, with a thread for each place and run of taps.
KERNEL __launch_bounds__(THREADS, CHANNEL_BLOCKS)
    gather_channels(__grid_constant__ const Gathering job, u32 width) {
    __shared__ uint2 lists[THREADS * (LOOKED_UP + 1)];
    __shared__ u8 counts[THREADS];
    const Plan& plan = job.plan;
    const u32 places = THREADS / width, tiles = (job.chunks + width - 1) / width;
    const u32 first_place = blockIdx.x / tiles * places, list_len = width * LOOKED_UP + 1;
    const u32 team = threadIdx.x / width, chunk = blockIdx.x % tiles * width + threadIdx.x % width;
    const Chunk* features = reinterpret_cast<const Chunk*>(job.features) + chunk;
    const Chunk* weights = reinterpret_cast<const Chunk*>(job.matrices) + chunk;

    const u32 listed = threadIdx.x % places, part = threadIdx.x / places;
    i32 rows[LOOKED_UP];
    const auto look_up = [&](u32 first_tap) {
        const u32 place = first_place + listed;
        const bool exists = first_tap < plan.taps && place < plan.rows && part < width;
        const u32 taps = exists ? tap_mask(plan, first_tap / 32, place) >> first_tap % 32 : 0;
#pragma unroll
        for (u32 i = 0; i < LOOKED_UP; ++i)
            rows[i] = taps >> i & 1 ? neighbor_at(plan, first_tap + i, place) : NO_NEIGHBOR;
    };
    const auto listed_before = [&](u32 place, u32 end_part) {
        u32 count = 0;
        for (u32 part = 0; part < end_part; ++part) count += counts[part * places + place];
        return count;
    };

    const u32 row = team < places ? row_at(plan, first_place + team) : plan.rows,
              live_rows = live_rows_of(plan);
    Sum sums[CHUNK] = {};
    look_up(part * LOOKED_UP);
    for (u32 round = 0; round < plan.taps; round += width * LOOKED_UP) {
        u32 count = 0;
#pragma unroll
        for (i32 row : rows) count += row != NO_NEIGHBOR;
        counts[threadIdx.x] = count;
        __syncthreads();
        uint2* next = lists + listed * list_len + listed_before(listed, part);
        const u32 first_tap = round + part * LOOKED_UP;
#pragma unroll
        for (u32 i = 0; i < LOOKED_UP; ++i) {
            if (rows[i] != NO_NEIGHBOR) *next++ = {u32(rows[i]), first_tap + i};
        }
        const u32 len = chunk < job.chunks && team < places ? listed_before(team, width) : 0;
        look_up(first_tap + width * LOOKED_UP);
        __syncthreads();
        add_pairs(sums, len, [&](u32 i) -> Array<const Chunk*, 2> {
            const auto [row, tap] = lists[team * list_len + i];
            return {features + u64(row) * job.chunks, weights + u64(tap) * job.chunks};
        });
    }
    if (row < plan.rows) finish_any(job, 0, row, row < live_rows, chunk * CHUNK, sums);
}

// As `sum_outer_products`, for each channel with itself. A team of `width` lanes, at most 8, owns
// as many chunks of one tap, and one segment of the places. The `at_once` segments of a wave take
// its runs in turn. The teams of a block meet the same targets, and so find them in the L1 cache.
KERNEL __launch_bounds__(THREADS, CHANNEL_BLOCKS)
    sum_channels(__grid_constant__ const Plan plan, __grid_constant__ const Outer job, u32 width,
                 u32 at_once) {
    const u32 chunks = job.target.chunks, tiles = (chunks + width - 1) / width;
    const u32 team = thread_index() / width, lane = threadIdx.x % width;
    const u32 tap = team % plan.taps, chunk = team / plan.taps % tiles * width + lane;
    const u32 segment = team / plan.taps / tiles;
    const u32 each = (plan.places / MASK_ROWS + job.slots.segments - 1) / job.slots.segments;
    const auto chunk_of = [&](const Side& side, u32 row) {
        return reinterpret_cast<const Chunk*>(side.values) + u64(row) * chunks + chunk;
    };

    Sum sums[CHUNK] = {};
    for (u32 turn = 0; turn < each; ++turn) {
        const u32 first =
            ((segment / at_once * each + turn) * at_once + segment % at_once) * MASK_ROWS;
        const bool has_tap = segment < job.slots.segments && first < plan.rows &&
                             tap_mask(plan, tap / 32, first) >> tap % 32 & 1;
        const i32* neighbors = plan.neighbors + u64(tap) * plan.places + first;
        u32 paired = 0;
        for (u32 at = 4 * lane; has_tap && at < MASK_ROWS; at += 4 * width) {
            const int4 four = __ldg(reinterpret_cast<const int4*>(neighbors + at));
            paired |= u32((four.x != NO_NEIGHBOR) | (four.y != NO_NEIGHBOR) << 1 |
                          (four.z != NO_NEIGHBOR) << 2 | (four.w != NO_NEIGHBOR) << 3)
                      << at;
        }
        for (u32 distance = 1; distance < width; distance *= 2)
            paired |= __shfl_xor_sync(ALL_LANES, paired, distance);
        add_pairs(sums, chunk < chunks ? __popc(paired) : 0, [&](u32) -> Array<const Chunk*, 2> {
            const u32 at = __ffs(paired) - 1;
            if (paired & paired - 1) paired &= paired - 1;
            return {chunk_of(job.target, row_at(plan, first + at)),
                    chunk_of(job.source, __ldg(neighbors + at))};
        });
    }
    Sum* partial = reinterpret_cast<Sum*>(job.partials) +
                   (u64(segment) * plan.taps + tap) * job.target.channels;
#pragma unroll
    for (u32 i = 0; i < CHUNK; ++i) {
        if (segment < job.slots.segments && chunk * CHUNK + i < job.target.channels)
            partial[chunk * CHUNK + i] = sums[i];
    }
}

// Sums the target's rows. A block owns `width` chunks of one partial sum, and its threads take rows
// in turn.
KERNEL __launch_bounds__(THREADS) sum_rows(__grid_constant__ const Outer job, u32 width) {
    __shared__ Sum of_threads[THREADS][CHUNK];
    const u32 chunks = job.target.chunks, tiles = (chunks + width - 1) / width;
    const u32 partial = blockIdx.x / tiles, first_chunk = blockIdx.x % tiles * width;
    const u32 chunk = first_chunk + threadIdx.x % width, takers = THREADS / width;

    Sum sums[CHUNK] = {};
    const PairSteps turns(job.slots, partial, takers);
    const u32 steps = chunk < chunks ? turns.steps : 0;
#pragma unroll 4
    for (u32 step = 0; step < steps; ++step) {
        const u64 row = turns.next_pair + step * turns.stride + threadIdx.x / width;
        if (row >= turns.end_pair) continue;
        const Chunk values =
            load_chunk(reinterpret_cast<const Chunk*>(job.target.values) + row * chunks + chunk);
#pragma unroll
        for (u32 i = 0; i < CHUNK; ++i) sums[i] += values.values[i];
    }
#pragma unroll
    for (u32 i = 0; i < CHUNK; ++i) of_threads[threadIdx.x][i] = sums[i];
    __syncthreads();

    static_assert(THREADS >= WARP * CHUNK, "a thread for each of the block's channels");
    const u32 channel = first_chunk * CHUNK + threadIdx.x;
    if (threadIdx.x >= width * CHUNK || channel >= job.target.channels) return;
    Sum sum = 0;
    for (u32 taker = 0; taker < takers; ++taker)
        sum += of_threads[taker * width + threadIdx.x / CHUNK][threadIdx.x % CHUNK];
    reinterpret_cast<Sum*>(job.partials)[u64(partial) * job.target.channels + channel] = sum;
}
