// Layers in which each channel keeps to itself, and the gradient of a bias. They do too little
// arithmetic for tiles to pay, so a thread reads one chunk of a row straight from memory.

// The neighbours that a thread asks for before it uses the first.
constexpr u32 IN_FLIGHT = 4;

inline __device__ void add_products(Sum (&sums)[CHUNK], const Chunk& a, const Chunk& b) {
#pragma unroll
    for (u32 i = 0; i < CHUNK; ++i) sums[i] += Sum(a.values[i]) * b.values[i];
}

// As `gather_products`. A thread owns one chunk of one place.
KERNEL __launch_bounds__(THREADS) gather_channels(__grid_constant__ const Gathering job) {
    const u64 place = thread_index() / job.chunks;
    const u32 chunk = thread_index() % job.chunks;
    if (place >= job.plan.rows) return;
    const Chunk* features = reinterpret_cast<const Chunk*>(job.features) + chunk;
    const Chunk* weights = reinterpret_cast<const Chunk*>(job.matrices) + chunk;

    Sum sums[CHUNK] = {};
    for (u32 word = 0; 32 * word < job.plan.taps; ++word) {
        for (u32 left = tap_mask(job.plan, word, place); left != 0;) {
            u32 taps[IN_FLIGHT];
            i32 rows[IN_FLIGHT];
            Chunk values[IN_FLIGHT];
#pragma unroll
            for (u32 i = 0; i < IN_FLIGHT; ++i, left &= left - 1) {
                taps[i] = 32 * word + __ffs(left) - 1;
                rows[i] = left ? neighbor_at(job.plan, taps[i], place) : NO_NEIGHBOR;
            }
#pragma unroll
            for (u32 i = 0; i < IN_FLIGHT; ++i) {
                if (rows[i] != NO_NEIGHBOR)
                    values[i] = load_chunk(features + u64(rows[i]) * job.chunks);
            }
#pragma unroll
            for (u32 i = 0; i < IN_FLIGHT; ++i) {
                if (rows[i] != NO_NEIGHBOR)
                    add_products(sums, values[i], load_chunk(weights + u64(taps[i]) * job.chunks));
            }
        }
    }
    const u32 row = row_at(job.plan, place), first = chunk * CHUNK;
    if (row >= live_rows_of(job.plan)) return finish_padding(job, row, first);
    job.rescalings ? finish<true>(job, 0, row, first, sums)
                   : finish<false>(job, 0, row, first, sums);
}

// As `sum_outer_products`, for each channel with itself. Without a source, it sums the target's
// rows in order. A block owns `width` chunks of one partial sum, and its threads take pairs in
// turn.
KERNEL __launch_bounds__(THREADS) sum_channels(__grid_constant__ const Outer job, u32 width) {
    __shared__ Sum of_threads[THREADS][CHUNK];
    const u32 chunks = job.target.chunks, tiles = (chunks + width - 1) / width;
    const u32 partial = blockIdx.x / tiles, first_chunk = blockIdx.x % tiles * width;
    const u32 chunk = first_chunk + threadIdx.x % width, takers = THREADS / width;
    const auto read = [&](const Side& side, u64 row) {
        return load_chunk(reinterpret_cast<const Chunk*>(side.values) + row * chunks + chunk);
    };

    Sum sums[CHUNK] = {};
    const PairSteps turns(job.slots, partial, takers);
    const u32 steps = chunk < chunks ? turns.steps : 0;
#pragma unroll 4
    for (u32 step = 0; step < steps; ++step) {
        const u64 pair = turns.next_pair + step * turns.stride + threadIdx.x / width;
        if (pair >= turns.end_pair) continue;
        if (job.source.values) {
            add_products(sums, read(job.target, __ldg(job.target.rows + pair)),
                         read(job.source, __ldg(job.source.rows + pair)));
        } else {
            const Chunk values = read(job.target, pair);
#pragma unroll
            for (u32 i = 0; i < CHUNK; ++i) sums[i] += values.values[i];
        }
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
