// Refining by 2: a leaf is one octant of its parent, with every bit doubled along each axis.

// From the low 4 bits of each of 4 bytes.
__device__ u64 doubled(u32 rows) {
    rows = (rows | rows << 2) & 0x33333333;
    rows = (rows | rows << 1) & 0x55555555;
    rows |= rows << 1;
    return u64(__byte_perm(rows, 0, 0x3322)) << 32 | __byte_perm(rows, 0, 0x1100);
}

struct Gather {
    static constexpr u32 BLOCKS = 4;

    const Voxels& input;
    Node node;

    __device__ Gather(const DeviceStep& step, u32 member, Coord lower)
        : input(step.input), node(find_node(input, member, lower >> 1)) {}

    // A leaf at the edge of the range may have no parent: what leaves the range is marked there.
    __device__ Mask operator()(Coord at) const {
        const Mask& parent = stored_mask(find_child(input, node, at >> 1));
        const u64* planes = &parent.planes[4 * (at[0] & 1)];
        const u32 shift = 32 * (at[1] & 1) + 4 * (at[2] & 1);
        Mask mask;
#pragma unroll
        for (u32 pair = 0; pair < 2; ++pair) {
            const ulonglong2 two = __ldg(reinterpret_cast<const ulonglong2*>(planes) + pair);
            mask.planes[4 * pair] = mask.planes[4 * pair + 1] =
                doubled(two.x >> shift & 0x0f0f0f0f);
            mask.planes[4 * pair + 2] = mask.planes[4 * pair + 3] =
                doubled(two.y >> shift & 0x0f0f0f0f);
        }
        return mask;
    }
};
