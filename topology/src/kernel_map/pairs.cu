// The pairs of rows for each tap of a convolution: count them, and then write them.
//
// A warp owns a leaf of the target. It copies the source's voxels within that leaf's window into a
// table in shared memory, so that a voxel and a tap take one load to find their row. Lanes own 32
// voxels at a time, and also the running counts of 32 taps.

constexpr i32 ABSENT = -1;
constexpr u32 AXIS_MASK = (1 << AXIS_BITS) - 1;

// What the window of one leaf starts from.
struct Window {
    const Windows& all;
    Tree source;
    Coord origin;

    __device__ i64 corner(u32 axis) const {
        return i64(all.stride[axis]) * origin[axis] - all.padding[axis];
    }
};

__device__ bool fits(i64 x, i64 y, i64 z) { return i32(x) == x && i32(y) == y && i32(z) == z; }

// A cell is 1 x 4 x 8 voxels of the source, which are 32 rows in a row if all are active.
struct alignas(8) Cell {
    u32 bits;
    i32 first_row;
};

struct Table {
    // x, y and z in the table, packed.
    using Place = u32;

    const Window& window;
    Cell* cells;

    __device__ explicit Table(const Window& window) : window(window) {
        extern __shared__ Cell tables[];
        const u32 ny = window.all.cells[1], nz = window.all.cells[2],
                  len = window.all.cells[0] * ny * nz;
        cells = tables + warp_index() * len;
        for (u32 i = lane_index(); i < len; i += WARP) {
            const i64 x = window.corner(0) + i / nz / ny,
                      y = (window.corner(1) & ~3) + 4 * (i / nz % ny),
                      z = (window.corner(2) & ~7) + 8 * (i % nz);
            const Coord voxel = {i32(x), i32(y), i32(z)};
            const Leaf* leaf =
                fits(x, y, z) ? window.source.find_leaf(voxel >> LEAF_LOG2) : nullptr;
            const u32 offset = slot_of(voxel, LEAF_LOG2);
            cells[i] =
                !leaf ? Cell{}
                      : Cell{u32(leaf->mask.planes[offset / 64] >> offset % 64),
                             i32(window.source.first_row(*leaf) + rank_in_leaf(*leaf, offset))};
        }
        __syncwarp();
    }

    static __device__ Place pack(u32 x, u32 y, u32 z) {
        return (((x << AXIS_BITS) + y) << AXIS_BITS) + z;
    }

    __device__ Place of_tap(u32 x, u32 y, u32 z) const {
        return pack(x, y + (window.corner(1) & 3), z + (window.corner(2) & 7));
    }

    __device__ Place of_voxel(u32 x, u32 y, u32 z) const {
        return pack(x * window.all.stride[0], y * window.all.stride[1], z * window.all.stride[2]);
    }

    __device__ i32 find(Place voxel, Place taps, u32 lane) const {
        const Place place = voxel + __shfl_sync(ALL_LANES, taps, lane);
        const u32 x = place >> 2 * AXIS_BITS, y = place >> AXIS_BITS & AXIS_MASK,
                  z = place & AXIS_MASK;
        const Cell cell = cells[(x * window.all.cells[1] + y / 4) * window.all.cells[2] + z / 8];
        const u32 through = cell.bits << (31 - (y % 4 * 8 + z % 8));
        return i32(through) < 0 ? cell.first_row + __popc(through) - 1 : ABSENT;
    }
};

// For a window too wide for a table. Its voxels then share few leaves anyway.
struct Walk {
    using Place = Array<i64, 3>;

    const Window& window;

    __device__ Place of_tap(u32 x, u32 y, u32 z) const { return {x, y, z}; }

    __device__ Place of_voxel(i64 x, i64 y, i64 z) const {
        const auto along = [&](u32 axis, i64 c) {
            return window.corner(axis) + c * window.all.stride[axis];
        };
        return {along(0, x), along(1, y), along(2, z)};
    }

    __device__ i32 find(Place voxel, Place taps, u32 lane) const {
        const auto along = [&](u32 axis) {
            return voxel[axis] + __shfl_sync(ALL_LANES, u32(taps[axis]), lane);
        };
        const i64 x = along(0), y = along(1), z = along(2);
        return fits(x, y, z) ? window.source.find_row({i32(x), i32(y), i32(z)}) : ABSENT;
    }
};

// Calls `start(slot)` for where this leaf's pairs of a tap begin, `pair(place, source, target)` for
// each of them, and `end(slot, place)`.
template <class Finder, class Start, class Pair, class End>
__device__ void sweep(const Finder& finder, const u16* voxels, u32 len, i32 first_row, Start start,
                      Pair pair, End end) {
    const Windows& all = finder.window.all;
    const u32 lane = lane_index(), ny = all.kernel[1], nz = all.kernel[2];
    for (u32 first_tap = 0; first_tap < all.taps; first_tap += WARP) {
        const u32 taps = min(all.taps - first_tap, WARP), tap = first_tap + min(lane, taps - 1);
        const auto my_tap = finder.of_tap(tap / nz / ny, tap / nz % ny, tap % nz);
        const u64 slot = u64(tap) * all.leaves + thread_index() / WARP;
        auto next = start(slot);
        for (u32 first = 0; first < len; first += WARP) {
            const u32 rank = first + lane, offset = voxels[min(rank, len - 1)];
            const auto voxel = finder.of_voxel(offset / 64, offset / 8 % 8, offset % 8);
#pragma unroll 3
            for (u32 i = 0; i < taps; ++i) {
                const i32 row = finder.find(voxel, my_tap, i);
                const bool is_pair = row != ABSENT && rank < len;
                const u32 pairs = __ballot_sync(ALL_LANES, is_pair);
                const auto place =
                    __shfl_sync(ALL_LANES, next, i) + __popc(pairs & ((1u << lane) - 1));
                if (is_pair) pair(place, row, first_row + rank);
                if (lane == i) next += __popc(pairs);
            }
        }
        if (lane < taps) end(slot, next);
    }
}

template <class... Visitors>
__device__ void visit_leaf(const Windows& all, Visitors... visitors) {
    __shared__ u16 lists[MOST_WARPS][LEAF_VOXELS];
    if (thread_index() / WARP >= all.leaves) return;
    const auto [member, leaf] = leaf_of_batch(all.target, thread_index() / WARP);
    const Window window = {all, Tree(all.source, member), leaf->min >> LEAF_LOG2 << LEAF_LOG2};
    const i32 first_row = Tree(all.target, member).first_row(*leaf);
    u16* voxels = lists[warp_index()];
    const u32 len = list_voxels(leaf->mask, voxels);
    if (all.cells[0] > 0) return sweep(Table(window), voxels, len, first_row, visitors...);
    sweep(Walk{window}, voxels, len, first_row, visitors...);
}

KERNEL count_pairs(__grid_constant__ const Windows windows, u64* counts) {
    if (thread_index() == 0) counts[u64(windows.taps) * windows.leaves] = 0;
    visit_leaf(
        windows, [](u64) { return 0u; }, [](u32, i32, i32) {},
        [=](u64 slot, u32 count) { counts[slot] = count; });
}

KERNEL report_taps(Windows windows, const u64* starts, u64* report) {
    if (thread_index() <= windows.taps)
        report[thread_index()] = starts[thread_index() * windows.leaves];
}

KERNEL write_pairs(__grid_constant__ const Windows windows, const u64* starts, i32* sources,
                   i32* targets) {
    const auto write = [=](u64 place, i32 source, i32 target) {
        sources[place] = source, targets[place] = target;
    };
    visit_leaf(windows, [=](u64 slot) { return starts[slot]; }, write, [](u64, u64) {});
}
