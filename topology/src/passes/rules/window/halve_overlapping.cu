// A kernel of 3 at a stride of 2, the usual way down in a network. Output voxel c takes the inputs
// 2c - 1 to 2c + 1, so this is halving after each voxel has been copied one step up along each
// axis.
//
// The 8 leaves that shrink into an output leaf thus get a rim from the 19 that lie before them.
//
// With no padding it takes 2c to 2c + 2, which is the same seen in a mirror.

constexpr __device__ bool is_mirrored(u32 axis) { return UNPADDED >> axis & 1; }

// The leaf that is `step` from the first of the 8, as seen.
constexpr __device__ i32 seen_step(i32 step, u32 axis) {
    return is_mirrored(axis) ? 1 - step : step;
}

// A plane has a byte for each y, and in it a bit for each z.
__device__ u64 seen(u64 plane) {
    if (is_mirrored(2)) plane = __brevll(plane);
    if (is_mirrored(1) == is_mirrored(2)) return plane;
    return u64(__byte_perm(plane, 0, 0x0123)) << 32 | __byte_perm(plane >> 32, 0, 0x0123);
}

// What a plane leaves in the leaf `step` further along z, and along y, when it is copied one up.
__device__ u64 smeared_along_z(u64 plane, i32 step) {
    return step == 0 ? plane | (plane << 1 & ~FIRST_COLUMN) : plane >> 7 & FIRST_COLUMN;
}
__device__ u64 smeared_along_y(u64 plane, i32 step) {
    return step == 0 ? plane | plane << 8 : plane >> 56;
}

// What a plane of the leaf `(dy, dz)` from the first of the 8 adds to an output plane.
__device__ u64 shrunk(u64 plane, i32 dy, i32 dz) {
    u64 all = 0;
#pragma unroll
    for (i32 y = max(dy, 0); y <= min(dy + 1, 1); ++y) {
#pragma unroll
        for (i32 z = max(dz, 0); z <= min(dz + 1, 1); ++z) {
            const u64 smeared = smeared_along_y(smeared_along_z(plane, z - dz), y - dy);
            all |= u64(halved(smeared)) << (32 * y + 4 * z);
        }
    }
    return all;
}

struct Gather {
    static constexpr u32 BLOCKS = 2;

    const Voxels& input;
    Coord first_lower;
    // The 2 x 2 x 2 lower nodes that shrink into the draft, and those of the rim.
    const Node* nodes;

    __device__ Gather(const DeviceStep& step, u32 member, Coord lower)
        : input(step.input),
          first_lower((lower << 1) +
                      Coord{is_mirrored(0) - 1, is_mirrored(1) - 1, is_mirrored(2) - 1}) {
        __shared__ Node found[27];
        const i32 i = blockDim.x - 1 - threadIdx.x;
        if (i < 27)
            found[i] = find_node(input, member, first_lower + Coord{i / 9, i / 3 % 3, i % 3});
        nodes = found;
    }

    __device__ Mask operator()(Coord at) const {
        const auto leaves = with_child_finder(input, [&](auto find) {
            Array<const Leaf*, 27> found;
#pragma unroll
            for (i32 i = 0; i < 27; ++i) {
                const Coord leaf =
                    (at << 1) + Coord{seen_step(i % 3 - 1, 0), seen_step(i / 9 - 1, 1),
                                      seen_step(i / 3 % 3 - 1, 2)};
                const auto index = [&](u32 axis) {
                    return (leaf[axis] >> LOWER_LOG2) - first_lower[axis];
                };
                found[i] = find(nodes[9 * index(0) + 3 * index(1) + index(2)], leaf);
            }
            return found;
        });
        // XORing a plane's number with this mirrors it.
        constexpr u32 FLIP = is_mirrored(0) ? 7 : 0;
        Mask mask = {};
#pragma unroll
        for (i32 column = 0; column < 9; ++column) {
            u64 before = __ldg(&stored_mask(leaves[3 * column]).planes[7 ^ FLIP]);
#pragma unroll
            for (u32 x = 0; x < 8; ++x) {
                const Mask& stored = stored_mask(leaves[3 * column + 1 + x / 4]);
                const ulonglong2 pair = load_planes(stored, (2 * x ^ FLIP) & 6);
                mask.planes[x ^ FLIP] |=
                    shrunk(seen(before | pair.x | pair.y), column / 3 - 1, column % 3 - 1);
                before = FLIP ? pair.x : pair.y;
            }
        }
#pragma unroll
        for (u32 x = 0; x < 8; ++x) mask.planes[x] = seen(mask.planes[x]);
        return mask;
    }
};
