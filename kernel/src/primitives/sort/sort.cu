// A least-significant-digit radix sort that reads the keys once for each digit, and once before
// that for all the histograms (Onesweep: Adinets and Merrill, 2022).
//
// A block owns a tile of pairs. A warp ranks a contiguous part of it by voting, and thread d looks
// back through the earlier tiles for how many keys with the digit d they hold.

constexpr u32 DIGITS = 1 << DIGIT_BITS;
constexpr u32 THREADS = DIGITS;
constexpr u32 WARPS = THREADS / WARP;
constexpr u32 TILE = THREADS * KEYS_PER_THREAD;
constexpr u32 MAX_PASSES = sizeof(Key) * 8 / DIGIT_BITS;
constexpr u32 LOOK_BACK_TILES = 8;

constexpr u32 TILE_COUNT = 1u << 30;
constexpr u32 WHOLE_PREFIX = 1u << 31;
constexpr u32 COUNT_BITS = TILE_COUNT - 1;

__device__ u32 digit_of(Key key, u32 pass) { return u32(key >> (pass * DIGIT_BITS)) % DIGITS; }

KERNEL __launch_bounds__(THREADS)
    count_digits(const u8* key_bytes, u32 count, u32 passes, u32* histograms) {
    __shared__ u32 counts[MAX_PASSES][DIGITS];
    const Key* keys = reinterpret_cast<const Key*>(key_bytes);
    for (u32 pass = 0; pass < passes; ++pass) counts[pass][threadIdx.x] = 0;
    __syncthreads();
    for (u32 first = blockIdx.x * TILE + threadIdx.x; first < count; first += gridDim.x * TILE) {
        Key mine[KEYS_PER_THREAD];
#pragma unroll
        for (u32 i = 0; i < KEYS_PER_THREAD; ++i)
            mine[i] = keys[min(first + i * THREADS, count - 1)];
#pragma unroll
        for (u32 i = 0; i < KEYS_PER_THREAD; ++i) {
            if (first + i * THREADS >= count) break;
            for (u32 pass = 0; pass < passes; ++pass) {
                atomicAdd(&counts[pass][digit_of(mine[i], pass)], 1);
            }
        }
    }
    __syncthreads();
    for (u32 pass = 0; pass < passes; ++pass) {
        const u32 found = counts[pass][threadIdx.x];
        if (found > 0) atomicAdd(histograms + pass * DIGITS + threadIdx.x, found);
    }
}

__device__ u32 lanes_with_digit(u32 digit) {
    u32 lanes = ALL_LANES;
#pragma unroll
    for (u32 bit = 0; bit < DIGIT_BITS; ++bit) {
        const bool set = digit >> bit & 1;
        lanes &= __ballot_sync(ALL_LANES, set) ^ (set ? 0 : ALL_LANES);
    }
    return lanes;
}

// How many keys with this thread's digit the tiles before `tile` hold. Several tiles are read at a
// time, because each read is a round trip to the L2 cache.
__device__ u32 look_back(const u32* tiles, u32 tile) {
    u32 before = 0;
    for (i32 at = i32(tile) - 1;;) {
        // Waiting on one word keeps the waiting tiles from crowding out those that they wait for.
        while (at >= 0 && load_shared_by_blocks(tiles + at * DIGITS + threadIdx.x) == 0) {
        }
        u32 states[LOOK_BACK_TILES];
#pragma unroll
        for (i32 i = 0; i < LOOK_BACK_TILES; ++i) {
            states[i] = at < i ? WHOLE_PREFIX
                               : load_shared_by_blocks(tiles + (at - i) * DIGITS + threadIdx.x);
        }
#pragma unroll
        for (u32 state : states) {
            if (state == 0) break;
            before += state & COUNT_BITS;
            if (state >= WHOLE_PREFIX) return before;
            --at;
        }
    }
}

KERNEL __launch_bounds__(THREADS)
    scatter_by_digit(const u8* key_bytes, const u32* values, u8* sorted_key_bytes,
                     u32* sorted_values, u32 count, u32 pass, const u32* histogram, u32* ticket,
                     u32* tiles) {
    __shared__ u32 tile;
    __shared__ u16 warp_counts[WARPS][DIGITS];
    __shared__ u32 tile_to_output[DIGITS];
    __shared__ Key tile_keys[TILE];
    __shared__ u32 tile_values[TILE];
    if (threadIdx.x == 0) tile = atomicAdd(ticket, 1);
    for (u32 warp = 0; warp < WARPS; ++warp) warp_counts[warp][threadIdx.x] = 0;
    const u32 digit_start = block_prefix_sum(histogram[threadIdx.x]).before;

    // The padding of the last tile has the highest digit, so it stays behind every real key.
    const u32 first = tile * TILE + warp_index() * WARP * KEYS_PER_THREAD + lane_index();
    Key my_keys[KEYS_PER_THREAD];
    u32 my_values[KEYS_PER_THREAD], ranks[KEYS_PER_THREAD];
#pragma unroll
    for (u32 i = 0; i < KEYS_PER_THREAD; ++i) {
        const u32 at = first + i * WARP;
        my_keys[i] = at < count ? reinterpret_cast<const Key*>(key_bytes)[at] : ~Key(0);
        my_values[i] = at < count ? values[at] : 0;
    }
#pragma unroll
    for (u32 i = 0; i < KEYS_PER_THREAD; ++i) {
        const u32 digit = digit_of(my_keys[i], pass);
        const u32 peers = lanes_with_digit(digit);
        const u32 peers_before = __popc(peers & ((1u << lane_index()) - 1));
        const u32 seen = warp_counts[warp_index()][digit];
        ranks[i] = seen + peers_before;
        __syncwarp();
        if (peers_before == 0) warp_counts[warp_index()][digit] = seen + __popc(peers);
        __syncwarp();
    }
    __syncthreads();

    u32 in_tile = 0;
    for (u32 warp = 0; warp < WARPS; ++warp) in_tile += warp_counts[warp][threadIdx.x];
    u32* state = tiles + tile * DIGITS + threadIdx.x;
    store_shared_by_blocks(state, TILE_COUNT | in_tile);
    const u32 tile_start = block_prefix_sum(in_tile).before;
    for (u32 warp = 0, start = tile_start; warp < WARPS; ++warp) {
        const u32 in_warp = warp_counts[warp][threadIdx.x];
        warp_counts[warp][threadIdx.x] = start;
        start += in_warp;
    }
    __syncthreads();

    // Sorting the tile in shared memory first makes the writes runs of neighbours.
#pragma unroll
    for (u32 i = 0; i < KEYS_PER_THREAD; ++i) {
        const u32 at = warp_counts[warp_index()][digit_of(my_keys[i], pass)] + ranks[i];
        tile_keys[at] = my_keys[i];
        tile_values[at] = my_values[i];
    }
    const u32 before = look_back(tiles, tile);
    store_shared_by_blocks(state, WHOLE_PREFIX | (before + in_tile));
    tile_to_output[threadIdx.x] = digit_start + before - tile_start;
    __syncthreads();

    for (u32 i = threadIdx.x; i < min(TILE, count - tile * TILE); i += THREADS) {
        const u32 at = tile_to_output[digit_of(tile_keys[i], pass)] + i;
        reinterpret_cast<Key*>(sorted_key_bytes)[at] = tile_keys[i];
        sorted_values[at] = tile_values[i];
    }
}
