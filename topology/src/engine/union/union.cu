// The same leaf of every input, joined.

struct Gather {
    static constexpr u32 BLOCKS = 4;

    const DeviceStep& step;
    u32 member;
    Node first_node;

    __device__ Gather(const DeviceStep& step, u32 member, Coord lower)
        : step(step), member(member), first_node(find_node(step.input, member, lower)) {}

    __device__ Mask operator()(Coord at) const {
        Mask all = mask_of(find_child(step.input, first_node, at));
        for (u32 i = 1; i < step.input_count; ++i) {
            const Voxels& input = i == 1 ? step.second_input : step.more_inputs[i - 2];
            const Mask more =
                mask_of(find_child(input, find_node(input, member, at >> LOWER_LOG2), at));
#pragma unroll
            for (u32 x = 0; x < 8; ++x) all.planes[x] |= more.planes[x];
        }
        return all;
    }
};
