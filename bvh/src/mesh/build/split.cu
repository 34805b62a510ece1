// Builds the small subtrees anew, from the top down. A Morton curve cuts through space wherever its
// cells end. Here each cut goes across the longest side, where the two halves' surfaces times their
// faces are least. That makes queries up to a tenth faster.
//
// A block owns a subtree, and a thread one face, which it follows down to its leaf. A subtree keeps
// its slots, so nothing outside it changes.

constexpr u32 MOST_IN_LEAF = 2 * LEAF_FACES - 1;

struct Box {
    float3 low = splat(F32_MAX), high = splat(-F32_MAX);

    __device__ void take_in(const Box& other) {
        low = least(low, other.low), high = most(high, other.high);
    }

    __device__ u32 longest() const {
        const float3 sides = high - low;
        return sides.x == most(sides) ? 0 : sides.y == most(sides) ? 1 : 2;
    }
};

// Some faces that follow each other, and the leaves that they are to fill.
struct Run {
    u32 start, len, first_leaf, leaves, part, axis;

    // The leaves that the first so many faces get, or 0 if no number would do.
    __device__ u32 leaves_for(u32 faces) const {
        const auto needed = [](u32 faces) { return (faces + MOST_IN_LEAF - 1) / MOST_IN_LEAF; };
        const i32 fewest = max(i32(needed(faces)), i32(leaves + faces - len)),
                  most = min(i32(faces), i32(leaves - needed(len - faces)));
        const i32 share = (leaves * faces + len / 2) / len;
        return fewest <= most ? min(max(share, fewest), most) : 0;
    }
};

// Of the leaves below a node, the first one's slot or the last one's.
__device__ u32 outer_leaf(const DeviceTree& shape, u32 node, u32 side) {
    while (!(shape.nodes[node][side].link & LEAF)) node = shape.nodes[node][side].link;
    return node + side;
}

__device__ void split(const DeviceMesh& mesh, const DeviceTree& shape, u32 node) {
    // Each face's box, and with its low corner its place along the run's axis.
    __shared__ float4 lows[SUBTREE_FACES], highs[SUBTREE_FACES];
    // At each run's start: the best cut's cost and then its place, and the axes of its halves.
    __shared__ u32 best[SUBTREE_FACES], axes[SUBTREE_FACES];

    const u32 first = shape.ties[node].span[0], len = shape.ties[node].span[1] - first;
    const u32 first_leaf = outer_leaf(shape, node, 0);
    Box whole, own;
    for (const Child& child : shape.nodes[node].items)
        whole.take_in({xyz(child.min), xyz(child.max)});
    Run run = {0,
               len,
               first_leaf,
               outer_leaf(shape, node, 1) + 1 - first_leaf,
               mesh.homes[node].node,
               whole.longest()};
    const bool exists = threadIdx.x < len;
    const u32 index = shape.packed[first + min(threadIdx.x, len - 1)].index;
    const u32 row = first_row(mesh.members, member_of_slot(mesh, node)) + index;
    for (const float3 corner : corners_at(mesh, mesh.corners[row]).items)
        own.take_in({corner, corner});

    u32 place = threadIdx.x;
    for (bool goes_on; __syncthreads_or(goes_on = exists && run.leaves > 1);) {
        const float3 sum = own.low + own.high;
        const f32 key = run.axis == 0 ? sum.x : run.axis == 1 ? sum.y : sum.z;
        if (goes_on) {
            lows[place] = {own.low.x, own.low.y, own.low.z, key};
            highs[place] = {own.high.x, own.high.y, own.high.z};
            best[place] = ~0u;
        }
        __syncthreads();

        // The thread tries the cut just before its face.
        Box before, after;
        u32 rank = 0;
#pragma unroll 4
        for (u32 other = run.start; goes_on && other < run.start + run.len; ++other) {
            const float4 low = lows[other], high = highs[other];
            const Box box = {{low.x, low.y, low.z}, {high.x, high.y, high.z}};
            if (low.w < key || (low.w == key && other < place))
                before.take_in(box), ++rank;
            else
                after.take_in(box);
        }
        if (goes_on && run.leaves_for(rank) > 0) {
            // Of cuts that are as good, as among copies of a face, the middle one wins.
            const f32 cost = surface_of(before.high - before.low) * rank +
                             surface_of(after.high - after.low) * (run.len - rank) + 1e-30f;
            const f32 bias = 1 + fabsf(f32(rank) / run.len - 0.5f) / 32;
            atomicMin(best + run.start,
                      __float_as_uint(cost * bias) / SUBTREE_FACES * SUBTREE_FACES + rank);
        }
        __syncthreads();

        const u32 cut = goes_on ? best[run.start] % SUBTREE_FACES : 0;
        const u32 leaves = run.leaves_for(cut), made = run.first_leaf + leaves - 1;
        if (goes_on && rank == cut) {
            adopt(mesh, run.part, made, 0);
            axes[run.start] = before.longest() | after.longest() << 2;
        }
        __syncthreads();
        if (!goes_on) continue;
        place = run.start + rank;
        run = rank < cut
                  ? Run{run.start, cut, run.first_leaf, leaves, 2 * made, axes[run.start] % 4}
                  : Run{run.start + cut,     run.len - cut, made + 1,
                        run.leaves - leaves, 2 * made + 1,  axes[run.start] / 4};
    }
    if (exists) mesh.facets[first + place].index = index;
    if (exists && place == run.start)
        adopt(mesh, run.part, LEAF | (first + place) << COUNT_BITS | run.len, run.first_leaf);
}

// `subtrees` has their number, and then their nodes.
KERNEL __launch_bounds__(SUBTREE_FACES)
    split_subtrees(DeviceMesh mesh, DeviceTree shape, const u32* subtrees) {
    for (u32 turn = blockIdx.x; turn < subtrees[0]; turn += gridDim.x)
        split(mesh, shape, subtrees[1 + turn]);
}
