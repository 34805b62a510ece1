// Ordering a plan's places.
//
// A tile of rows costs as much as the union of their taps, so rows with like taps are brought
// together: they are sorted by their taps, the rarest first, within windows that keep neighbours
// close in memory.

// A key is a row's window, and then a bit for each of these taps.
struct KeyLayout {
    u32 taps[32];
    u32 len, window_log2;
};

// Each block works it out for itself, and a thread owns a tap. It is a barrier.
__device__ void lay_out_keys(const Plan& plan, const u32* tap_counts, u32 bits, KeyLayout& layout) {
    __shared__ u32 counts[KEYING_THREADS];
    const u32 tap = threadIdx.x, count = tap < plan.taps ? tap_counts[tap] : 0;
    // A tap that no row has tells none apart, so it goes last.
    counts[tap] = count - 1;
    const u32 pairs = block_prefix_sum(count).total;
    if (tap < plan.taps) {
        u32 rank = 0;
        for (u32 other = 0; other < plan.taps; ++other)
            rank += counts[other] < count - 1 || (counts[other] == count - 1 && other < tap);
        if (rank < 32) layout.taps[rank] = tap;
    }
    if (tap == 0) {
        const bool is_full = 2 * pairs > plan.taps * tap_counts[plan.taps];
        layout.window_log2 = is_full ? FULL_WINDOW_LOG2 : SPARSE_WINDOW_LOG2;
        const u32 window_bits = 32 - __clz((plan.rows - 1) >> layout.window_log2);
        layout.len = min(plan.taps, bits - window_bits);
    }
    __syncthreads();
}

// A thread owns a row. Its bits are read as a Gray code, so that keys which follow each other
// differ in one tap. Rows with rare taps tend to have many, and go first, so that the lightest
// blocks end a convolution. Padding has the highest key, and the sort keeps it last.
KERNEL __launch_bounds__(KEYING_THREADS)
    key_rows(__grid_constant__ const Plan plan, Unsorted unsorted, u32 bits, u32* keys,
             u32* order) {
    __shared__ KeyLayout layout;
    const u32 row = thread_index();
    const bool is_live = row < live_rows_of(plan);
    const auto mask_at = [&](u32 word) { return unsorted.tap_masks[u64(word) * plan.rows + row]; };
    const u32 first_mask = is_live ? mask_at(0) : 0;
    lay_out_keys(plan, unsorted.tap_counts, bits, layout);
    if (row >= plan.rows) return;
    u32 key = row >> layout.window_log2, parity = 1;
    for (u32 i = 0; is_live && i < layout.len; ++i) {
        const u32 tap = layout.taps[i];
        parity ^= (tap < 32 ? first_mask : mask_at(tap / 32)) >> tap % 32 & 1;
        key = key << 1 | parity;
    }
    keys[row] = is_live ? key : bits_below(bits);
    order[row] = row;
}

// A warp owns 32 places. It reads each one's neighbours as a run, and writes each tap's as one.
KERNEL __launch_bounds__(PLACING_THREADS)
    place_rows(__grid_constant__ const Plan plan, Unsorted unsorted, const u32* order) {
    __shared__ i32 tiles[PLACING_THREADS][WARP + 1];
    i32(*tile)[WARP + 1] = tiles + warp_index() * WARP;
    const u32 place = thread_index(), row = place < plan.rows ? order[place] : place;
    const u32 live_rows = live_rows_of(plan);
    if (place < plan.rows) plan.order[place] = row;
    for (u32 word = 0; 32 * word < plan.taps; ++word) {
        const u32 taps = min(32, plan.taps - 32 * word);
        const i32* of_tap = unsorted.neighbors + 32 * word + lane_index();
        u32 any = 0;
        __syncwarp();
#pragma unroll 16
        for (u32 lane = 0; lane < WARP; ++lane) {
            const u32 its_row = __shfl_sync(ALL_LANES, row, lane);
            const bool exists = its_row < live_rows && lane_index() < taps;
            const i32 neighbor = exists ? __ldcs(of_tap + u64(its_row) * plan.taps) : NO_NEIGHBOR;
            tile[lane][lane_index()] = neighbor;
            any |= neighbor != NO_NEIGHBOR;
        }
        any = __ballot_sync(ALL_LANES, any);
        __syncwarp();
        if (lane_index() == 0) plan.tap_masks[mask_index(plan, word, place)] = any;
        for (u32 tap = 0; tap < taps; ++tap)
            plan.neighbors[u64(32 * word + tap) * plan.places + place] = tile[lane_index()][tap];
    }
}
