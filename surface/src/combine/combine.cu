// The lesser of two bands, up to signs. A warp owns a leaf.

// One band's values in the leaf.
struct Operand {
    const Leaf* leaf;
    const f32* values = nullptr;
    u64 inside;

    __device__ Operand(const DeviceField& field, u32 member, Coord at) {
        const Tree tree(field.batch, member);
        leaf = tree.find_leaf(at);
        if (leaf) values = field.values + tree.first_row(*leaf);
        inside = inside_plane(tree, field.values, leaf, at);
    }

    // Called by one whole warp.
    __device__ f32 value_in(u32 word) const {
        const u32 offset = WARP * word + lane_index();
        const bool is_inside = __shfl_sync(ALL_LANES, inside, word / 2) >> offset % 64 & 1;
        if (leaf && is_active(*leaf, offset)) return values[rank_in_leaf(*leaf, offset)];
        return is_inside ? -unbounded() : unbounded();
    }
};

KERNEL combine_bands(Directory voxels, u64 leaves,
                     __grid_constant__ const Array<DeviceField, 2> fields, Formula formula,
                     const f64* limits, f32* values, u8* keep) {
    if (thread_index() / WARP >= leaves) return;
    const LeafOfBatch own = leaf_of_batch(voxels, thread_index() / WARP);
    const Coord at = own.leaf->min >> LEAF_LOG2;
    const Operand first(fields[0], own.member, at), second(fields[1], own.member, at);
    const u64 first_row = Tree(voxels, own.member).first_row(*own.leaf);
    const f32 limit = limits[own.member];
    for_each_word(*own.leaf, [&](u32 word, bool is_active, u32 rank) {
        const f32 a = formula.signs[0] * first.value_in(word),
                  b = formula.signs[1] * second.value_in(word);
        const f32 value = formula.signs[2] * (b < a ? b : a) - formula.shift;
        if (is_active)
            values[first_row + rank] = value, keep[first_row + rank] = fabsf(value) <= limit;
    });
}
