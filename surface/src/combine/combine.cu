// The lesser of two bands, up to signs, or one laid over the other. A warp owns a leaf.

// One band's values in the leaf.
struct Operand {
    const Leaf* leaf;
    const f32* values = nullptr;
    // Of the voxels `WARP * word + lane`, in the lane `word`.
    u32 inside = 0;

    __device__ Operand(const Combination& job, u32 which, u32 member, Coord at) {
        const Tree tree(job.fields[which].batch, member);
        leaf = tree.find_leaf(at);
        if (leaf) values = job.fields[which].values + tree.first_row(*leaf);
        if (job.is_overlay) return;
        const SideBits sides = {job.sides[which], tree};
        inside =
            leaf ? reinterpret_cast<const u32*>(&sides.of_leaf(*leaf))[lane_index() % LEAF_WORDS]
                 : -u32(sides.is_inside(at << LEAF_LOG2));
    }

    __device__ bool has(u32 word) const {
        return leaf && is_active(*leaf, WARP * word + lane_index());
    }

    // Called by one whole warp.
    __device__ f32 value_in(u32 word) const {
        const bool is_inside = __shfl_sync(ALL_LANES, inside, word) >> lane_index() & 1;
        if (has(word)) return values[rank_in_leaf(*leaf, WARP * word + lane_index())];
        return is_inside ? -unbounded() : unbounded();
    }
};

KERNEL combine_bands(__grid_constant__ const Combination job, f32* values, Mask* keep) {
    const u64 number = thread_index() / WARP;
    if (number >= job.leaves) return;
    const LeafOfBatch own = leaf_of_batch(job.voxels, number);
    const Coord at = own.leaf->min >> LEAF_LOG2;
    const Operand first(job, 0, own.member, at), second(job, 1, own.member, at);
    values += Tree(job.voxels, own.member).first_row(*own.leaf);
    const f32 limit = job.limits[own.member];
    u32 kept = 0;
    for_each_word(*own.leaf, [&](u32 word, bool is_active, u32 rank) {
        const f32 a = first.value_in(word), b = second.value_in(word);
        const f32 least = job.signs[2] * fminf(job.signs[0] * a, job.signs[1] * b);
        const f32 value = !job.is_overlay ? least : first.has(word) ? a : b;
        if (is_active) values[rank] = value;
        const u32 within = __ballot_sync(ALL_LANES, is_active && fabsf(value) <= limit);
        if (lane_index() == word) kept = within;
    });
    if (lane_index() < LEAF_WORDS) reinterpret_cast<u32*>(keep + number)[lane_index()] = kept;
}
