// The part of a member's box that lies in a leaf.

struct Gather {
    static constexpr u32 BLOCKS = 4;

    IndexBox voxels;

    __device__ Gather(const DeviceStep& step, u32 member, Coord)
        : voxels(step.input.boxes[member]) {}

    __device__ Mask operator()(Coord at) const { return mask_within(voxels, at); }
};
