// A 3 x 3 x 3 stencil, leaf by leaf, with the blocks sharing the leaves out by rows.
//
// A warp owns the leaves that start in its run of rows. For each it spreads the values of the leaf
// and of the voxels around it into a dense 10 x 10 x 10 halo in shared memory, which looks each
// value up once instead of 27 times. A lane has two voxels of each plane, one after the other in
// y, so that the warp reads and writes a plane's rows side by side.

using namespace vbm::detail;

constexpr u32 SIDE = 10;
// It keeps the lanes' voxels in different banks.
constexpr u32 PADDED_SIDE = 12;

using Weights = Array<Array<Array<f32, 3>, 3>, 3>;

// One of the 8 planes of a leaf.
struct alignas(16) Plane {
    u64 active;
    const f32* values;

    __device__ bool has(u32 bit) const { return active & 1ull << bit; }
    __device__ const f32* address(u32 bit) const {
        return values + u32(__popcll(active & bits_below(bit)));
    }
};

// Coordinates count from the voxel before the leaf's first.
struct Workspace {
    // For each x, those of the 3 x 3 leaves around.
    Plane planes[SIDE][3][3];
    f32 halo[SIDE][SIDE][PADDED_SIDE];

    // Called by one whole warp. A lane owns one of the 27 leaves.
    __device__ void find_planes(const Tree& tree, Coord leaf, const f32* values) {
        const i32 i = lane_index(), dx = i / 9 - 1, y = i / 3 % 3, z = i % 3;
        if (i >= 27) return;
        const Leaf* found = tree.find_leaf(leaf + Coord{dx, y - 1, z - 1});
        const ulonglong2 tail =
            found ? __ldg(reinterpret_cast<const ulonglong2*>(&found->first_index)) : ulonglong2{};
        const f32* first = values + (tree.member->before.voxels + tail.x - 1);
        ulonglong2 pairs[4];
#pragma unroll
        for (i32 x = 0; x < 8; x += 2) {
            const bool is_wanted = found && (dx == 0 || x == (dx < 0 ? 6 : 0));
            pairs[x / 2] = is_wanted ? load_planes(found->mask, x) : ulonglong2{};
        }
#pragma unroll
        for (i32 x = 0; x < 8; ++x) {
            const u32 before =
                x == 0 ? 0 : tail.y >> (x - 1) * PREFIX_BITS & bits_below(PREFIX_BITS);
            const u32 at = 8 * dx + x + 1;
            if (at < SIDE)
                planes[at][y][z] = {x % 2 ? pairs[x / 2].y : pairs[x / 2].x, first + before};
        }
    }

    __device__ Plane plane_of(u32 x, u32 y, u32 z) const {
        return planes[x][(y + 7) / 8][(z + 7) / 8];
    }
};

__device__ u32 bit_of(u32 y, u32 z) { return (y + 7) % 8 * 8 + (z + 7) % 8; }

// Called by one whole warp. `store(is_active, address, sum)` gets each voxel, and where its value
// is.
template <class Store>
__device__ void sum_leaf(Workspace& space, const Weights& weights, f32 background, Store store) {
    const auto value_in = [&](const Plane& plane, u32 bit) {
        return plane.has(bit) ? __ldg(plane.address(bit)) : background;
    };
    const auto value_at = [&](u32 x, u32 y, u32 z) {
        return value_in(space.plane_of(x, y, z), bit_of(y, z));
    };
    // Of a plane's rim, a lane has one of the 4 x 8 voxels along the sides. The corners go apart.
    const u32 lane = lane_index(), y = 1 + lane / 8 * 2, z = 1 + lane % 8,
              bit = lane / 8 * 16 + lane % 8;
    const u32 end = lane / 8 % 2 * (SIDE - 1), rim_y = lane < 16 ? end : z,
              rim_z = lane < 16 ? z : end;
    const u32 corner_y = lane / 2 % 2 * (SIDE - 1), corner_z = lane % 2 * (SIDE - 1);
    f32 own[SIDE][2], rim[SIDE], corners[2];
#pragma unroll
    for (u32 x = 0; x < SIDE; ++x) {
        const Plane plane = space.planes[x][1][1];
        own[x][0] = value_in(plane, bit), own[x][1] = value_in(plane, bit + 8);
        rim[x] = value_at(x, rim_y, rim_z);
    }
#pragma unroll
    for (u32 i = 0; i < 2; ++i) {
        if (8 * i + lane / 4 < SIDE) corners[i] = value_at(8 * i + lane / 4, corner_y, corner_z);
    }
#pragma unroll
    for (u32 x = 0; x < SIDE; ++x) {
        space.halo[x][y][z] = own[x][0], space.halo[x][y + 1][z] = own[x][1];
        space.halo[x][rim_y][rim_z] = rim[x];
    }
#pragma unroll
    for (u32 i = 0; i < 2; ++i) {
        if (8 * i + lane / 4 < SIDE) space.halo[8 * i + lane / 4][corner_y][corner_z] = corners[i];
    }
    __syncwarp();

    // Each plane adds to the sums of three.
    f32 sums[8][2] = {};
#pragma unroll
    for (u32 x = 0; x < SIDE; ++x) {
        f32 around[4][3];
#pragma unroll
        for (u32 i = 0; i < 12; ++i) {
            around[i / 3][i % 3] =
                i == 4 || i == 7 ? own[x][i == 7] : space.halo[x][y - 1 + i / 3][z - 1 + i % 3];
        }
#pragma unroll
        for (u32 tap = 0; tap < 27; ++tap) {
            const u32 dx = tap / 9, dy = tap / 3 % 3, dz = tap % 3;
            if (x - dx >= 8) continue;
#pragma unroll
            for (u32 i = 0; i < 2; ++i)
                sums[x - dx][i] = fmaf(weights[dx][dy][dz], around[i + dy][dz], sums[x - dx][i]);
        }
        if (x < 2) continue;
        const Plane plane = space.planes[x - 1][1][1];
#pragma unroll
        for (u32 i = 0; i < 2; ++i)
            store(plane.has(bit + 8 * i), plane.address(bit + 8 * i), sums[x - 2][i]);
    }
}

KERNEL __launch_bounds__(WARPS_PER_BLOCK* WARP, 6)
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
        __syncwarp();
        space.find_planes(Tree(directory_of(view), member), leaf->min >> LEAF_LOG2, values);
        __syncwarp();
        sum_leaf(space, weights, background, [&](bool is_active, const f32* value, f32 sum) {
            // The first and the last leaf may have rows outside the view.
            const u64 offset = u64(value) - u64(values + view.first_row);
            if (is_active && offset < (end_row - view.first_row) * sizeof(f32))
                *reinterpret_cast<f32*>(u64(sums) + offset) = sum;
        });
    }
}
