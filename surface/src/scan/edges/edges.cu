// Ending the surface where a scan does: the twin of mod.rs.

// Of the far voxels, it leaves the corners of cells that the surface crosses. A warp owns a leaf.
KERNEL find_doubtful(DeviceField field, u8* is_far) {
    if (thread_index() / WARP >= field.leaves) return;
    const LeafOfBatch own = leaf_of_batch(field.batch, thread_index() / WARP);
    const Tree tree(field.batch, own.member);
    const Coord at = own.leaf->min >> LEAF_LOG2;
    for (u32 offset = lane_index(); offset < LEAF_VOXELS; offset += WARP) {
        const Coord voxel = child_at(at, offset, LEAF_LOG2);
        const i64 row = tree.row_in(own.leaf, voxel);
        if (row < 0 || !is_far[row]) continue;
        u32 sides = 0;
        for (i32 i = 0; i < 27 && sides != 3; ++i) {
            const Coord other = voxel + Coord{i / 9 - 1, i / 3 % 3 - 1, i % 3 - 1};
            const i64 found =
                other >> LEAF_LOG2 == at ? tree.row_in(own.leaf, other) : tree.find_row(other);
            if (found >= 0) sides |= 1 << (field.values[found] < 0);
        }
        is_far[row] = sides == 3;
    }
}

// In these two, a thread owns a doubtful voxel.
KERNEL find_open(const i64* rows, const i64* patches, u64 len, const u8* is_kept, u8* is_open) {
    if (thread_index() < len && !is_kept[rows[thread_index()]])
        is_open[patches[thread_index()]] = 1;
}

KERNEL drop_open(const i64* rows, const i64* patches, u64 len, const u8* is_open, u8* is_kept) {
    if (thread_index() < len) is_kept[rows[thread_index()]] = !is_open[patches[thread_index()]];
}
