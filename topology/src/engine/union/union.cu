// The same leaf of every input, joined.

struct Gather {
    static constexpr u32 BLOCKS = 4;

    const Rule& rule;
    u32 member;
    Node first_node;

    __device__ Gather(const Rule& rule, u32 member, Coord lower)
        : rule(rule), member(member), first_node(find_node(rule.input, member, lower)) {}

    __device__ Mask operator()(Coord at) const {
        Mask all = mask_of(find_child(rule.input, first_node, at));
        for (u32 i = 1; i < rule.input_count; ++i) {
            const Voxels& input = rule.more_inputs[i - 1];
            const Mask more =
                mask_of(find_child(input, find_node(input, member, at >> LOWER_LOG2), at));
#pragma unroll
            for (u32 x = 0; x < 8; ++x) all.planes[x] |= more.planes[x];
        }
        return all;
    }
};
