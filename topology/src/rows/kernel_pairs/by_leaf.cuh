// Pairing well-filled leaves.
//
// A warp owns a leaf of the target. It copies the source's voxels within that leaf's window into a
// table in shared memory, so that a voxel and a tap take one load to find their row. It finishes
// one tap before the next, since cache lines that stay half written cost twice the time.

// What the window of one leaf starts from.
struct Window {
    const Windows& all;
    Tree source;
    Coord origin;

    __device__ i64 corner(u32 axis) const {
        return i64(all.stride[axis]) * origin[axis] - all.padding[axis];
    }
};

// Eight voxels of the source along z, within one leaf.
struct alignas(8) Cell {
    u32 bits;
    // The row before their first.
    i32 before;
};

// A voxel's key and a tap's add up to a place: eight times a cell's number, plus a z within it.
struct Table {
    const Window& window;
    const Cell* cells;

    __device__ explicit Table(const Window& window) : window(window) {
        extern __shared__ Cell tables[];
        const u32 nx = window.all.cells[0], ny = window.all.cells[1], nz = window.all.cells[2];
        Cell* mine = tables + warp_index() * nx * ny * nz;
        // A lane takes one plane of one leaf at a time.
        const u32 skew = window.corner(1) & 7, leaves_y = (skew + ny + 7) / 8;
        for (u32 i = lane_index(); i < nx * leaves_y * nz; i += WARP) {
            const u32 column = i / nz, cz = i - column * nz, cx = column / leaves_y;
            const i32 cy = 8 * (column - cx * leaves_y) - skew;
            const i64 x = window.corner(0) + cx, y = window.corner(1) + cy,
                      z = (window.corner(2) & ~7) + 8 * cz;
            const Coord voxel = {i32(x), i32(y), i32(z)};
            const Leaf* leaf =
                fits(x, y, z) ? window.source.find_leaf(voxel >> LEAF_LOG2) : nullptr;
            const u64 plane = leaf ? leaf->mask.planes[x & 7] : 0;
            i32 before =
                leaf ? window.source.first_row(*leaf) + rank_in_leaf(*leaf, 64 * (x & 7)) - 1 : 0;
#pragma unroll
            for (u32 row = 0; row < 8; ++row) {
                const u32 bits = u8(plane >> 8 * row);
                if (cy + row < ny) mine[(cx * ny + cy + row) * nz + cz] = {bits, before};
                before += __popc(bits);
            }
        }
        cells = mine;
    }

    __device__ u32 key(u32 x, u32 y, u32 z) const {
        return 8 * (x * window.all.cells[1] + y) * window.all.cells[2] + z;
    }

    __device__ u32 key_of_tap(u32 tap) const {
        const auto [x, y, z] = tap_at(window.all, tap);
        return key(x, y, z + (window.corner(2) & 7));
    }

    __device__ u32 key_of_voxel(u32 offset) const {
        const auto& stride = window.all.stride;
        return key(offset / 64 * stride[0], offset / 8 % 8 * stride[1], offset % 8 * stride[2]);
    }

    __device__ bool find(u32 voxel, u32 tap, i32& row) const {
        const u32 place = voxel + tap;
        const Cell cell =
            *reinterpret_cast<const Cell*>(reinterpret_cast<const u8*>(cells) + (place & ~7));
        const i32 through = cell.bits << (~place & 7 | 24);
        row = cell.before + __popc(through);
        return through < 0;
    }
};

// A leaf's voxels, in row order.
struct Voxels {
    u16* keys;
    u32 len;
    i32 first_row;
};

// Lanes own voxels, and between taps each also keeps one of 32 taps' counts or starts.
template <bool WRITES>
__device__ void sweep(const Table& table, Voxels voxels, u64* slots, i32* sources, i32* targets) {
    const Windows& all = table.window.all;
    const u32 lane = lane_index(), lanes_before = (1u << lane) - 1;
    for (u32 rank = lane; rank < (voxels.len + WARP - 1) / WARP * WARP; rank += WARP) {
        voxels.keys[rank] = rank < voxels.len ? table.key_of_voxel(voxels.keys[rank]) : 0;
    }
    __syncwarp();
    for (u32 first_tap = 0; first_tap < all.taps; first_tap += WARP) {
        const u32 taps = min(all.taps - first_tap, WARP), my_tap = first_tap + min(lane, taps - 1);
        const u32 my_key = table.key_of_tap(my_tap);
        u64& slot = slots[u64(my_tap) * all.warps + thread_index() / WARP];
        u64 mine = WRITES ? slot : 0;
#pragma unroll 1
        for (u32 i = 0; i < taps; ++i) {
            const u32 tap = __shfl_sync(ALL_LANES, my_key, i);
            const u64 start = WRITES ? __shfl_sync(ALL_LANES, mine, i) : 0;
            i32 *my_sources = sources + start, *my_targets = targets + start;
            // Keeps the compiler from adding `start` anew for each store.
            asm("" : "+l"(my_sources), "+l"(my_targets));
            u32 count = 0;
#pragma unroll 2
            for (u32 first = 0; first < voxels.len; first += WARP) {
                const u32 rank = first + lane;
                i32 row;
                const bool is_pair = table.find(voxels.keys[rank], tap, row) && rank < voxels.len;
                if constexpr (WRITES) {
                    const u32 pairs = __ballot_sync(ALL_LANES, is_pair);
                    const u32 place = count + __popc(pairs & lanes_before);
                    if (is_pair)
                        __stcg(my_sources + place, row),
                            __stcg(my_targets + place, i32(voxels.first_row + rank));
                    count += __popc(pairs);
                } else {
                    count += is_pair;
                }
            }
            if constexpr (!WRITES) {
                count = warp_sum(count);
                if (lane == i) mine = count;
            }
        }
        if (!WRITES && lane < taps) slot = mine;
    }
}

// With no stride along z, eight voxels are counted at once. Lanes own taps.
__device__ void count_by_bytes(const Table& table, const Mask& mask, u64* counts) {
    const Windows& all = table.window.all;
    __syncwarp();
    for (u32 tap = lane_index(); tap < all.taps; tap += WARP) {
        const u32 key = table.key_of_tap(tap), step = table.key_of_voxel(8) / 8;
        u32 count = 0;
        for (u32 x = 0; x < 8; ++x) {
            const u64 plane = mask.planes[x];
            if (plane == 0) continue;
            const u32 place = key + table.key_of_voxel(64 * x);
            const Cell *low = table.cells + place / 8, *high = table.cells + (place + 7) / 8;
#pragma unroll
            for (u32 y = 0; y < 8; ++y) {
                const u32 sources = (low[y * step].bits | high[y * step].bits << 8) >> place % 8;
                count += __popc(sources & u8(plane >> 8 * y));
            }
        }
        counts[u64(tap) * all.warps + thread_index() / WARP] = count;
    }
}

template <bool WRITES>
__device__ void visit_share(const Windows& all, u64* slots, i32* sources, i32* targets) {
    __shared__ u16 lists[MOST_WARPS][LEAF_VOXELS];
    if (thread_index() / WARP >= all.warps) return;
    const auto [member, leaf] = leaf_of_batch(all.target, thread_index() / WARP);
    const Window window = {all, Tree(all.source, member), leaf->min >> LEAF_LOG2 << LEAF_LOG2};
    if (!WRITES && all.stride[2] == 1) {
        return count_by_bytes(Table(window), leaf->mask, slots);
    }
    u16* list = lists[warp_index()];
    const Voxels voxels = {list, list_voxels(leaf->mask, list),
                           i32(Tree(all.target, member).first_row(*leaf))};
    sweep<WRITES>(Table(window), voxels, slots, sources, targets);
}
