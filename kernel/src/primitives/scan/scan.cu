// A prefix sum in one pass over memory, by decoupled look-back (Merrill and Garland, 2016).
//
// A block owns a tile of values, and a warp a contiguous part of it. A tile publishes its own sum
// at once, adds up its predecessors' until it meets one that knows its whole prefix, and then
// publishes that too. Tiles are taken by ticket, so a predecessor is always running.

constexpr u64 TILE_SUM = 1ull << 62;
constexpr u64 WHOLE_PREFIX = 1ull << 63;
constexpr u64 VALUE_BITS = TILE_SUM - 1;

// The sum of all tiles before `tile`. Called by one whole warp.
__device__ u64 look_back(const u64* tiles, u64 tile) {
    u64 before = 0;
    for (i64 at = i64(tile) - 1 - lane_index();; at -= WARP) {
        u64 state = at < 0 ? WHOLE_PREFIX : 0;
        while (state == 0) state = load_shared_by_blocks(tiles + at);
        const u32 whole = __ballot_sync(ALL_LANES, state >= WHOLE_PREFIX);
        const bool counts = whole == 0 || lane_index() < __ffs(whole);
        before += warp_sum(counts ? state & VALUE_BITS : 0);
        if (whole != 0) return before;
    }
}

KERNEL __launch_bounds__(THREADS) exclusive_sum(u64* values, u64 count, u64* ticket, u64* tiles) {
    __shared__ u64 tile, before_tile;
    if (threadIdx.x == 0) tile = atomicAdd(ticket, 1ull);
    __syncthreads();

    const u64 first = (tile * THREADS + warp_index() * WARP) * VALUES_PER_THREAD + lane_index();
    u64 before[VALUES_PER_THREAD];
    u64 warp_total = 0;
#pragma unroll
    for (u32 i = 0; i < VALUES_PER_THREAD; ++i) {
        const u64 value = first + i * WARP < count ? values[first + i * WARP] : 0;
        const u64 through = warp_inclusive_sum(value);
        before[i] = warp_total + through - value;
        warp_total += __shfl_sync(ALL_LANES, through, WARP - 1);
    }

    const PrefixSum<u64> warps = block_prefix_sum(lane_index() == WARP - 1 ? warp_total : 0);
    if (warp_index() == 0) {
        if (threadIdx.x == 0) store_shared_by_blocks(tiles + tile, TILE_SUM | warps.total);
        const u64 prefix = look_back(tiles, tile);
        if (threadIdx.x == 0) {
            store_shared_by_blocks(tiles + tile, WHOLE_PREFIX | (prefix + warps.total));
            before_tile = prefix;
        }
    }
    __syncthreads();

#pragma unroll
    for (u32 i = 0; i < VALUES_PER_THREAD; ++i) {
        const u64 at = first + i * WARP;
        if (at < count) values[at] = before_tile + warps.before + before[i];
    }
}
