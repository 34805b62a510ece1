// Sorts rows into leaves without sorting: one sweep marks each row's leaf, the marked leaves get
// their places by counting bits, and a second sweep sets each row's voxel.
//
// A thread owns a row.

KERNEL mark_rows(Table table, __grid_constant__ const Rows rows) {
    for (u64 row = rows.first + thread_index(); row < rows.end; row += thread_count()) {
        const auto [member, voxel, fault] = locate(rows, row);
        if (fault != Fault::NONE) {
            Progress& progress = *table.progress;
            atomicMax(fault == Fault::NON_FINITE ? &progress.non_finite : &progress.out_of_range,
                      ~row);
            return;
        }
        const Coord leaf = voxel >> LEAF_LOG2;
        // A full table does not end the sweep, which must still find the first faulty row.
        if (Draft* draft = find_or_insert_draft(table, key_of(member, leaf >> LOWER_LOG2))) {
            // Most rows find their leaf marked, which is cheaper to see than to do again.
            const u32 slot = slot_of(leaf, LOWER_LOG2), bit = 1u << slot % 32;
            if (!(*child_word(*draft, slot) & bit)) set_bits(child_word(*draft, slot), bit);
        }
    }
}

KERNEL fill_leaves(Table table, __grid_constant__ const Rows rows, Leaf* leaves) {
    if (usable_drafts(table) == 0) return;
    for (u64 row = rows.first + thread_index(); row < rows.end; row += thread_count()) {
        const auto [member, voxel, fault] = locate(rows, row);
        const Coord leaf = voxel >> LEAF_LOG2;
        const Draft* draft = find_draft(table, key_of(member, leaf >> LOWER_LOG2));
        Mask& mask = leaves[loose_leaf_index(*draft, slot_of(leaf, LOWER_LOG2))].mask;
        const u32 offset = slot_of(voxel, LEAF_LOG2);
        set_bits(reinterpret_cast<u32*>(&mask) + offset / 32, 1u << offset % 32);
    }
}
