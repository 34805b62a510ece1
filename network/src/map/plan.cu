// From a kernel map's pairs to a plan for one of its sides.
//
// A tile of rows costs as much as the union of their taps, so rows with like taps are brought
// together: they are sorted by their taps, the rarest first, within windows that keep neighbours
// close in memory.

// Calls `use(tap, load(pair))`. A block owns a run of pairs, and so few taps. A thread loads for
// all its pairs before it uses any, so that the loads overlap.
template <class Load, class Use>
__device__ void for_each_pair(const Pairs& pairs, Load load, Use use) {
    const u64 first = u64(blockIdx.x) * blockDim.x * PAIRS_PER_THREAD + threadIdx.x;
    if (first >= pairs.len) return;
    decltype(load(first)) loaded[PAIRS_PER_THREAD];
#pragma unroll
    for (u32 i = 0; i < PAIRS_PER_THREAD; ++i)
        loaded[i] = load(min(first + i * blockDim.x, pairs.len - 1));
    u32 tap = member_holding(pairs.taps, first);
    u64 end = first_row<u64>(pairs.taps, tap + 1);
#pragma unroll
    for (u32 i = 0; i < PAIRS_PER_THREAD; ++i) {
        const u64 pair = first + i * blockDim.x;
        if (pair >= pairs.len) return;
        while (pair >= end) end = first_row<u64>(pairs.taps, ++tap + 1);
        use(tap, loaded[i]);
    }
}

// `row_masks` starts at zero, and has a word for every 32 taps and row.
KERNEL mark_taps(Pairs pairs, u32 rows, u32* row_masks) {
    const auto load = [&](u64 pair) { return __ldg(pairs.rows + pair); };
    for_each_pair(pairs, load, [&](u32 tap, i32 row) {
        atomicOr(row_masks + u64(tap / 32) * rows + row, 1u << tap % 32);
    });
}

// A thread owns a row. Its bits are read as a Gray code, so that keys which follow each other
// differ in one tap. Rows with rare taps tend to have many, and go first, so that the lightest
// blocks end a convolution.
KERNEL key_rows(__grid_constant__ const KeyLayout layout, u32 rows, const u32* row_masks, u32* keys,
                u32* order) {
    const u64 row = thread_index();
    if (row >= rows) return;
    u32 key = row >> layout.window_log2, parity = 1;
    for (u32 i = 0; i < layout.len; ++i) {
        const u32 tap = layout.taps[i];
        parity ^= row_masks[u64(tap / 32) * rows + row] >> tap % 32 & 1;
        key = key << 1 | parity;
    }
    keys[row] = key;
    order[row] = row;
}

// A thread owns a place. It notes where its row went, and leaves it with no neighbours.
KERNEL place_rows(Plan plan, const u32* row_masks, u32* places, u32* absent_taps, i32* neighbors) {
    static_assert(MASK_ROWS == WARP);
    const u32 place = thread_index(), row = row_at(plan, place);
    if (row < plan.rows) places[row] = place;
    for (u32 word = 0; 32 * word < plan.taps; ++word) {
        const u32 mask = warp_or(row < plan.rows ? row_masks[u64(word) * plan.rows + row] : 0);
        if (lane_index() == 0) absent_taps[absent_index(plan, word, place)] = ~mask;
    }
    for (u32 tap = 0; tap < plan.taps; ++tap)
        neighbors[u64(tap) * plan.places + place] = NO_NEIGHBOR;
}

// Rows that keep their order have no `places`, and their taps are noted here.
KERNEL place_pairs(Plan plan, Pairs pairs, const u32* places, u32* absent_taps, i32* neighbors) {
    struct Entry {
        u32 place;
        i32 neighbor;
    };
    const auto load = [&](u64 pair) {
        const u32 row = __ldcs(pairs.rows + pair);
        return Entry{places ? __ldg(places + row) : row, __ldcs(pairs.others + pair)};
    };
    for_each_pair(pairs, load, [&](u32 tap, Entry entry) {
        neighbors[u64(tap) * plan.places + entry.place] = entry.neighbor;
        if (places) return;
        const u32 peers =
            __match_any_sync(__activemask(), u64(tap) << 32 | entry.place / MASK_ROWS);
        if (lane_index() == __ffs(peers) - 1)
            atomicAnd(absent_taps + absent_index(plan, tap / 32, entry.place), ~(1u << tap % 32));
    });
}
