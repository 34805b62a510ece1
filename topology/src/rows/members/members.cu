// The member of every row. A thread owns a row.

KERNEL list_members(MemberStarts starts, u64 rows, i64* listed) {
    const u64 row = thread_index();
    if (row >= rows) return;
    listed[row] = row < start_of(starts, starts.len) ? i64(member_of(starts, row)) : -1;
}
