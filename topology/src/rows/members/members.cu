// The member of every row. A thread owns a row.

KERNEL list_members(Members members, u64 rows, i64* listed) {
    if (thread_index() < rows) listed[thread_index()] = member_holding(members, thread_index());
}
