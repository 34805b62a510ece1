// A 3 x 3 x 3 stencil, leaf by leaf, with the blocks sharing the leaves out by rows.
//
// A warp owns the leaves that start in its run of rows. For each it spreads the values of the leaf
// and of the voxels around it into a dense 10 x 10 x 10 halo in shared memory. That looks each
// value up once instead of 27 times, and a lane then sums whole columns along z out of registers.

using namespace vbm::detail;

constexpr u32 SIDE = 10;

using Weights = Array<Array<Array<f32, 3>, 3>, 3>;

struct Workspace {
    alignas(8) f32 halo[SIDE * SIDE * SIDE];
    const Leaf* leaves[27];
};

// The 8 voxels along z of a leaf, and the row of the first of them that is active.
struct Column {
    u32 active;
    u64 first_row;
};

__device__ Column column_of(const Tree& tree, const Leaf* leaf, u32 x, u32 y) {
    if (!leaf) return {};
    const u32 offset = 64 * x + 8 * y;
    return {u32(leaf->mask.planes[x] >> 8 * y) & 0xff,
            tree.first_row(*leaf) + rank_in_leaf(*leaf, offset)};
}

__device__ void load_halo(const Tree& tree, const Leaf& leaf, const f32* values, f32 background,
                          Workspace& space) {
    if (const i32 i = lane_index(); i < 27) {
        space.leaves[i] =
            tree.find_leaf((leaf.min >> LEAF_LOG2) + Coord{i / 9 - 1, i / 3 % 3 - 1, i % 3 - 1});
    }
    __syncwarp();
    for (u32 i = lane_index(); i < SIDE * SIDE; i += WARP) {
        // Counted from the start of the leaf before.
        const u32 x = i / SIDE + 7, y = i % SIDE + 7;
        const Leaf* const* leaves = space.leaves + 9 * (x / 8) + 3 * (y / 8);
        const Column before = column_of(tree, leaves[0], x % 8, y % 8);
        const Column middle = column_of(tree, leaves[1], x % 8, y % 8);
        const Column after = column_of(tree, leaves[2], x % 8, y % 8);
        const auto value = [&](const Column& column, u32 z) {
            const f32* first = values + column.first_row;
            return column.active >> z & 1 ? __ldg(first + __popc(column.active & ((1 << z) - 1)))
                                          : background;
        };
        f32 line[SIDE] = {value(before, 7)};
#pragma unroll
        for (u32 z = 0; z < 8; ++z) line[1 + z] = value(middle, z);
        line[SIDE - 1] = value(after, 0);
#pragma unroll
        for (u32 z = 0; z < SIDE; z += 2)
            *reinterpret_cast<float2*>(space.halo + SIDE * i + z) = {line[z], line[z + 1]};
    }
    __syncwarp();
}

__device__ Array<f32, 8> sum_column(const f32* halo, u32 x, u32 y, const Weights& weights) {
    Array<f32, 8> sums = {};
#pragma unroll
    for (u32 tap = 0; tap < 9; ++tap) {
        const f32* from = halo + SIDE * (SIDE * (x + tap / 3) + y + tap % 3);
        f32 line[SIDE];
#pragma unroll
        for (u32 z = 0; z < SIDE; z += 2) {
            const float2 pair = *reinterpret_cast<const float2*>(from + z);
            line[z] = pair.x, line[z + 1] = pair.y;
        }
#pragma unroll
        for (u32 z = 0; z < 8; ++z) {
#pragma unroll
            for (u32 dz = 0; dz < 3; ++dz)
                sums[z] = fmaf(weights[tap / 3][tap % 3][dz], line[z + dz], sums[z]);
        }
    }
    return sums;
}

// Replaces the start of the halo with the leaf's sums, in row order, and returns their number.
__device__ u32 sum_leaf(const Leaf& leaf, const Weights& weights, f32* halo) {
    u32 count = 0;
    // The first half's sums end before the first plane of the halo that the second half reads.
    for (u32 half = 0; half < 2; ++half) {
        const u32 column = WARP * half + lane_index();
        const u32 active = reinterpret_cast<const u8*>(&leaf.mask)[column];
        if (!__any_sync(ALL_LANES, active != 0)) continue;
        const Array<f32, 8> sums = sum_column(halo, column / 8, column % 8, weights);
        u32 rank = rank_in_leaf(leaf, 8 * column);
        __syncwarp();
#pragma unroll
        for (u32 z = 0; z < 8; ++z) {
            if (active >> z & 1) halo[rank++] = sums[z];
        }
        count = __shfl_sync(ALL_LANES, rank, WARP - 1);
    }
    __syncwarp();
    return count;
}

KERNEL __launch_bounds__(WARPS_PER_BLOCK* WARP)
    stencil(__grid_constant__ const BlockView view, u32 rows_per_warp, const f32* values,
            __grid_constant__ const Weights weights, f32 background, f32* sums) {
    __shared__ Workspace spaces[WARPS_PER_BLOCK];
    Workspace& space = spaces[warp_index()];
    const u64 first_row = view.first_row + thread_index() / WARP * rows_per_warp;
    const u64 end_row = end_of_rows(view);
    if (first_row >= end_row) return;

    // Even lanes find the leaf of the row before the run, and odd lanes that of its last row.
    const bool is_first = first_row == view.first_row;
    const u64 last_row = min(first_row + rows_per_warp, end_row) - 1;
    const u32 found =
        leaf_index(vbm::detail::decode(view, lane_index() % 2 ? last_row : first_row - !is_first));
    const u64 first_leaf = __shfl_sync(ALL_LANES, found, 0) + !is_first,
              last_leaf = __shfl_sync(ALL_LANES, found, 1);

    for (u64 index = first_leaf; index <= last_leaf; ++index) {
        const auto [member, leaf] = leaf_of_batch(directory_of(view), index);
        const Tree tree(directory_of(view), member);
        load_halo(tree, *leaf, values, background, space);
        const u32 count = sum_leaf(*leaf, weights, space.halo);
        const u64 first = tree.first_row(*leaf) - view.first_row;
        for (u32 i = lane_index(); i < count; i += WARP) {
            if (first + i < end_row - view.first_row) sums[first + i] = space.halo[i];
        }
    }
}
