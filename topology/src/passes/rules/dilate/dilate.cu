// A leaf dilated by one voxel along at most STEPS axes at once, by shifting whole planes.
//
// It takes all 8 planes of the 3 x 3 leaves around it in y and z, and one plane from each of the 9
// leaves before and after it in x.

constexpr u64 LAST_COLUMN = FIRST_COLUMN << 7;

__device__ u64 spread_along_z(u64 before, u64 plane, u64 after) {
    const u64 up = (plane << 1 & ~FIRST_COLUMN) | (before >> 7 & FIRST_COLUMN);
    const u64 down = (plane >> 1 & ~LAST_COLUMN) | (after << 7 & LAST_COLUMN);
    return plane | up | down;
}

// What a plane of the leaf `dy` away in y reaches in this one, moving by at most one row.
__device__ u64 spread_along_y(i32 dy, u64 plane) {
    return dy < 0 ? plane >> 56 : dy > 0 ? plane << 56 : plane | plane << 8 | plane >> 8;
}

// The same for the three planes along z, moving along at most `steps` axes.
__device__ u64 spread(i32 dy, u64 before, u64 plane, u64 after, u32 steps) {
    if (steps == 0) return dy == 0 ? plane : 0;
    if (steps == 1)
        return spread_along_y(dy, plane) | (dy == 0 ? spread_along_z(before, plane, after) : 0);
    return spread_along_y(dy, spread_along_z(before, plane, after));
}

// `neighbor(dx, dy, dz)` is the leaf that far away, or null.
template <class Neighbor>
__device__ Mask dilated(Neighbor neighbor) {
    Mask mask = mask_of(neighbor(0, 0, 0));
    if (count_voxels(mask) == LEAF_VOXELS) return mask;

    // `mask` gathers what takes no step along x, and `sideways` what has that step to spare. When
    // every axis may be stepped along, the two are the same.
    Mask spare = mask;
    Mask& sideways = STEPS == 3 ? mask : spare;
#pragma unroll 1
    for (i32 dy = -1; dy <= 1; ++dy) {
        const Mask& before = stored_mask(neighbor(0, dy, -1));
        const Mask& middle = stored_mask(neighbor(0, dy, 0));
        const Mask& after = stored_mask(neighbor(0, dy, 1));
#pragma unroll
        for (u32 x = 0; x < 8; x += 2) {
            const ulonglong2 b = load_planes(before, x), m = load_planes(middle, x),
                             a = load_planes(after, x);
            mask.planes[x] |= spread(dy, b.x, m.x, a.x, STEPS);
            mask.planes[x + 1] |= spread(dy, b.y, m.y, a.y, STEPS);
            sideways.planes[x] |= spread(dy, b.x, m.x, a.x, STEPS - 1);
            sideways.planes[x + 1] |= spread(dy, b.y, m.y, a.y, STEPS - 1);
        }
    }
    spare = sideways;
#pragma unroll
    for (u32 x = 0; x < 7; ++x) {
        mask.planes[x] |= spare.planes[x + 1];
        mask.planes[x + 1] |= spare.planes[x];
    }
#pragma unroll
    for (i32 dx = -1; dx <= 1; dx += 2) {
        u64& face = mask.planes[dx < 0 ? 0 : 7];
        if (face == ~0ull) continue;
#pragma unroll
        for (i32 dy = -1; dy <= 1; ++dy) {
            const auto nearest = [&](i32 dz) {
                return __ldg(&stored_mask(neighbor(dx, dy, dz)).planes[dx < 0 ? 7 : 0]);
            };
            face |= spread(dy, nearest(-1), nearest(0), nearest(1), STEPS - 1);
        }
    }
    return mask;
}

struct Gather {
    static constexpr u32 WIDE_BLOCKS = STEPS == 2 ? 1 : 2;

    const Voxels& input;
    Coord first_lower;
    // The 3 x 3 x 3 lower nodes around the draft.
    const Node* nodes;

    __device__ Gather(const Rule& rule, u32 member, Coord lower)
        : input(rule.input), first_lower(lower + Coord{-1, -1, -1}) {
        __shared__ Node found[27];
        const i32 i = blockDim.x - 1 - threadIdx.x;
        if (i < 27)
            found[i] = find_node(input, member, first_lower + Coord{i / 9, i / 3 % 3, i % 3});
        nodes = found;
    }

    __device__ Mask operator()(Coord at) const {
        return with_child_finder(input, [&](auto find) {
            return dilated([&](i32 dx, i32 dy, i32 dz) -> const Leaf* {
                if (dx * dx + dy * dy + dz * dz > STEPS) return nullptr;
                const Coord leaf = at + Coord{dx, dy, dz}, lower = leaf >> LOWER_LOG2;
                const auto index = [&](u32 axis) { return lower[axis] - first_lower[axis]; };
                return find(nodes[9 * index(0) + 3 * index(1) + index(2)], leaf);
            });
        });
    }
};
