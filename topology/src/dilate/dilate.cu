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
    if (steps == 1) return spread_along_y(dy, plane) | (dy == 0 ? spread_along_z(before, plane, after) : 0);
    return spread_along_y(dy, spread_along_z(before, plane, after));
}

struct Gather {
    const Voxels& input;
    Coord first_lower;
    // The 3 x 3 x 3 lower nodes around the draft.
    const Node* nodes;

    __device__ Gather(const Rule& rule, u32 member, Coord lower)
        : input(rule.input), first_lower(lower + Coord{-1, -1, -1}) {
        __shared__ Node found[27];
        const i32 i = blockDim.x - 1 - threadIdx.x;
        if (i < 27) found[i] = find_node(input, member, first_lower + Coord{i / 9, i / 3 % 3, i % 3});
        nodes = found;
    }

    __device__ const Leaf* find(Coord at) const {
        const auto index = [&](u32 axis) { return (at[axis] >> LOWER_LOG2) - first_lower[axis]; };
        return find_child(input, nodes[9 * index(0) + 3 * index(1) + index(2)], at);
    }

    __device__ u64 nearest_plane(Coord at, i32 dx, i32 dy) const {
        u64 planes[3];
#pragma unroll
        for (i32 dz = -1; dz <= 1; ++dz) {
            const Leaf* leaf = 1 + dy * dy + dz * dz <= STEPS ? find(at + Coord{dx, dy, dz}) : nullptr;
            planes[dz + 1] = leaf ? __ldg(&leaf->mask.planes[dx < 0 ? 7 : 0]) : 0;
        }
        return spread(dy, planes[0], planes[1], planes[2], STEPS - 1);
    }

    __device__ Mask operator()(Coord at) const {
        Mask mask = {};
#pragma unroll
        for (i32 dy = -1; dy <= 1; ++dy) {
            Mask row[3];
#pragma unroll
            for (i32 dz = -1; dz <= 1; ++dz) {
                row[dz + 1] = mask_of(dy * dy + dz * dz <= STEPS ? find(at + Coord{0, dy, dz}) : nullptr);
            }
#pragma unroll
            for (u32 x = 0; x < 8; ++x) {
                const u64 before = row[0].planes[x], plane = row[1].planes[x], after = row[2].planes[x];
                const u64 beside = spread(dy, before, plane, after, STEPS - 1);
                mask.planes[x] |= spread(dy, before, plane, after, STEPS);
                if (x > 0) mask.planes[x - 1] |= beside;
                if (x < 7) mask.planes[x + 1] |= beside;
            }
            mask.planes[0] |= nearest_plane(at, -1, dy);
            mask.planes[7] |= nearest_plane(at, 1, dy);
        }
        return mask;
    }
};
