// The member of every row. A thread owns a row.

KERNEL members_by_offsets(Members members, u64 rows, i64* listed) {
    if (thread_index() < rows) listed[thread_index()] = member_holding(members, thread_index());
}

KERNEL members_by_directory(Directory batch, u64 rows, i64* listed) {
    const u64 row = thread_index();
    if (row >= rows) return;
    const auto first_row_of = [&](u32 member) { return batch.members[member].before.voxels; };
    const bool has_voxel = row < counts_through(batch).voxels;
    listed[row] = has_voxel ? i64(last_start_at_or_before(row, batch.len, first_row_of)) : -1;
}
