// Each voxel's row in another grid. A warp owns a leaf, and finds its twin once.

KERNEL map_rows(Directory from, Directory to, i64* rows) {
    if (thread_index() / WARP >= counts_through(from).leaves) return;
    const auto [member, leaf] = leaf_of_batch(from, thread_index() / WARP);
    const Tree other(to, member);
    const Leaf* twin = other.find_leaf(leaf->min >> LEAF_LOG2);
    rows += Tree(from, member).first_row(*leaf);
    for (u32 offset = lane_index(); offset < LEAF_VOXELS; offset += WARP) {
        if (!is_active(*leaf, offset)) continue;
        const bool is_there = twin && is_active(*twin, offset);
        rows[rank_in_leaf(*leaf, offset)] =
            is_there ? i64(other.first_row(*twin) + rank_in_leaf(*twin, offset)) : -1;
    }
}
