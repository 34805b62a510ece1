// Coarsening by 2: each of 8 leaves shrinks into one octant, with bits joined in pairs.

struct Gather {
    static constexpr u32 BLOCKS = 4;

    const Voxels& input;
    // The 2 x 2 x 2 lower nodes that shrink into the draft.
    const Node* nodes;

    __device__ Gather(const DeviceStep& step, u32 member, Coord lower) : input(step.input) {
        __shared__ Node found[8];
        const u32 i = blockDim.x - 1 - threadIdx.x;
        if (i < 8) found[i] = find_node(input, member, child_at(lower, i, 1));
        nodes = found;
    }

    __device__ Mask operator()(Coord at) const {
        const Node node = nodes[slot_of(at >> (LOWER_LOG2 - 1), 1)];
        const auto children = with_child_finder(input, [&](auto find) {
            Array<const Leaf*, 8> found;
#pragma unroll
            for (u32 octant = 0; octant < 8; ++octant)
                found[octant] = find(node, child_at(at, octant, 1));
            return found;
        });
        Mask mask = {};
#pragma unroll
        for (u32 octant = 0; octant < 8; ++octant) {
            const Mask child = mask_of(children[octant]);
            const u32 shift = 32 * (octant >> 1 & 1) + 4 * (octant & 1);
#pragma unroll
            for (u32 x = 0; x < 4; ++x) {
                const u64 plane = child.planes[2 * x] | child.planes[2 * x + 1];
                mask.planes[4 * (octant >> 2) + x] |= u64(halved(plane)) << shift;
            }
        }
        return mask;
    }
};
