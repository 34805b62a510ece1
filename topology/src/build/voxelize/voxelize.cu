// Sorts rows into leaves without sorting: one sweep marks each row's leaf, the marked leaves get
// their places by counting bits, and a second sweep sets each row's voxel.
//
// A thread owns a row.

KERNEL mark_rows(Table table, __grid_constant__ const Rows rows) {
    __shared__ Marks marks;
    // A block takes a run of the rows, which tend to lie together.
    const u64 share = (rows.end - rows.first + thread_count() - 1) / thread_count() * blockDim.x;
    const u64 first = rows.first + blockIdx.x * share, end = min(first + share, rows.end);
    if (first >= end) return;
    const auto key_at = [](const Located& found) {
        return key_of(found.member, found.voxel >> (LEAF_LOG2 + LOWER_LOG2));
    };
    u64 row = first + threadIdx.x;
    Located found = locate(rows, min(row, end - 1));
    marks.clear(key_at(found));
    // A full table does not end the sweep, which must still find the first faulty row.
    while (row < end && found.fault <= Fault::ABSENT) {
        const auto mark = [&](u32* words) {
            // Most rows find their leaf marked, which is cheaper to see than to do again.
            const u32 slot = slot_of(found.voxel >> LEAF_LOG2, LOWER_LOG2), bit = 1u << slot % 32;
            if (!(load_shared_by_blocks(words + slot / 32) & bit)) atomicOr(words + slot / 32, bit);
        };
        if (found.fault == Fault::NONE) marks.with_words(table, key_at(found), mark);
        row += blockDim.x;
        if (row < end) found = locate(rows, row);
    }
    if (row < end) {
        Progress& progress = *table.progress;
        atomicMax(found.fault == Fault::NON_FINITE ? &progress.non_finite : &progress.out_of_range,
                  ~row);
    }
    __syncthreads();
    marks.enter(table);
}

KERNEL fill_leaves(Table table, __grid_constant__ const Rows rows, Leaf* leaves) {
    if (usable_drafts(table) == 0) return;
    for (u64 row = rows.first + thread_index(); row < rows.end; row += thread_count()) {
        const auto [member, voxel, fault] = locate(rows, row);
        if (fault == Fault::ABSENT) continue;
        const Coord leaf = voxel >> LEAF_LOG2;
        const Draft* draft = find_draft(table, key_of(member, leaf >> LOWER_LOG2));
        Mask& mask = leaves[loose_leaf_index(*draft, slot_of(leaf, LOWER_LOG2))].mask;
        const u32 offset = slot_of(voxel, LEAF_LOG2);
        set_bits(reinterpret_cast<u32*>(&mask) + offset / 32, 1u << offset % 32);
    }
}
