// A leaf dilated by one voxel along at most STEPS axes at once, by shifting whole planes.
//
// A thread first dilates its leaf across z, from the 9 leaves around it in x and y. The leaves
// before and after it along z are mostly those of the lanes beside it, which pass their faces over.

constexpr u64 LAST_COLUMN = FIRST_COLUMN << 7;

// A leaf dilated in x and y.
struct Across {
    Mask all;
    // What still has a step to spare.
    Mask spare;

    // Bit 8 y + x is the spare voxel (x, y, z).
    __device__ u64 face(u32 z) const {
        u64 bits = 0;
#pragma unroll
        for (u32 x = 0; x < 8; ++x) bits |= (spare.planes[x] >> z & FIRST_COLUMN) << x;
        return bits;
    }
};

// `neighbor(dx, dy)` is the leaf that far away, or null.
template <class Neighbor>
__device__ Across dilated_across(Neighbor neighbor) {
    const Mask* around[3][3];
#pragma unroll
    for (i32 i = 0; i < 9; ++i) around[i / 3][i % 3] = &stored_mask(neighbor(i / 3 - 1, i % 3 - 1));
    const Mask own = load_mask(*around[1][1]);

    // The planes from x = -1 to 8, as they are and dilated along y.
    u64 plain[10], tall[10];
    const Mask before = load_mask(*around[1][0]), after = load_mask(*around[1][2]);
#pragma unroll
    for (i32 x = -1; x <= 8; ++x) {
        const auto plane = [&](u32 y, const Mask& beside) {
            return x >> 3 == 0 ? beside.planes[x & 7]
                               : __ldg(&around[1 + (x >> 3)][y]->planes[x & 7]);
        };
        const u64 middle = plain[x + 1] = plane(1, own);
        tall[x + 1] =
            middle | middle << 8 | middle >> 8 | plane(0, before) >> 56 | plane(2, after) << 56;
    }
    Across across;
#pragma unroll
    for (u32 x = 0; x < 8; ++x) {
        const u64 by_steps[] = {plain[x + 1], plain[x] | tall[x + 1] | plain[x + 2],
                                tall[x] | tall[x + 1] | tall[x + 2]};
        across.all.planes[x] = by_steps[STEPS < 2 ? STEPS : 2];
        across.spare.planes[x] = by_steps[STEPS - 1];
    }
    return across;
}

struct Gather {
    static constexpr u32 BLOCKS = 3;

    const Voxels& input;
    Coord first_lower;
    // The 3 x 3 x 3 lower nodes around the draft.
    const Node* nodes;

    __device__ Gather(const DeviceStep& step, u32 member, Coord lower)
        : input(step.input), first_lower(lower + Coord{-1, -1, -1}) {
        __shared__ Node found[27];
        const i32 i = blockDim.x - 1 - threadIdx.x;
        if (i < 27)
            found[i] = find_node(input, member, first_lower + Coord{i / 9, i / 3 % 3, i % 3});
        nodes = found;
    }

    __device__ Across across(Coord at) const {
        return with_child_finder(input, [&](auto find) {
            return dilated_across([&](i32 dx, i32 dy) {
                const Coord leaf = at + Coord{dx, dy, 0}, lower = leaf >> LOWER_LOG2;
                const auto index = [&](u32 axis) { return lower[axis] - first_lower[axis]; };
                return find(nodes[9 * index(0) + 3 * index(1) + index(2)], leaf);
            });
        });
    }
};

__device__ Mask gathered(const Gather& gather, Coord at, u32 count) {
    if (threadIdx.x - lane_index() >= count) return {};
    const bool exists = threadIdx.x < count;
    const Across own = exists ? gather.across(at) : Across{};
    Mask mask;
#pragma unroll
    for (u32 x = 0; x < 8; ++x) {
        const u64 spare = own.spare.planes[x];
        mask.planes[x] =
            own.all.planes[x] | (spare << 1 & ~FIRST_COLUMN) | (spare >> 1 & ~LAST_COLUMN);
    }

    // A leaf of this draft that is no child has nothing to pass on. That leaves those past the end
    // of the draft or of the warp, which are dilated here.
    const u32 slot = slot_of(at, LOWER_LOG2), z = slot % 16, lane = lane_index();
    u64 before = __shfl_up_sync(ALL_LANES, own.face(7), 1);
    u64 after = __shfl_down_sync(ALL_LANES, own.face(0), 1);
    if (__shfl_up_sync(ALL_LANES, slot, 1) != slot - 1) before = 0;
    if (__shfl_down_sync(ALL_LANES, slot, 1) != slot + 1) after = 0;
    if (!exists) return {};
    u32 unknown = (z == 0 || lane == 0) | (z == 15 || lane == WARP - 1) << 1;
    if (count_voxels(mask) == LEAF_VOXELS) return mask;
    for (; unknown != 0; unknown &= unknown - 1) {
        const bool is_before = unknown & 1;
        const u64 face = gather.across(at + Coord{0, 0, is_before ? -1 : 1}).face(is_before * 7);
        before = is_before ? face : before, after = is_before ? after : face;
    }
#pragma unroll
    for (u32 x = 0; x < 8; ++x)
        mask.planes[x] |= (before >> x & FIRST_COLUMN) | (after << (7 - x) & LAST_COLUMN);
    return mask;
}
