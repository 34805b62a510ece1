// From neighbours' indices to rows of features. A thread owns an index.

KERNEL resolve_rows(const i64* indices, u64 len, u32 k, u32 heads, Members points, Members queries,
                    Choice picked, u32* rows, u32* alarm) {
    const u64 place = thread_index();
    if (place >= len) return;
    const u32 query = place / k, member = member_holding(queries, query);
    if (!is_picked(picked, query)) {
        rows[place] = NO_ROW;
        return;
    }
    const u64 index = indices[place];
    const bool is_good = index < rows_in(points, member);
    if (!is_good) raise(alarm);
    rows[place] = is_good ? (first_row(points, member) + index) * heads + query % heads : 0;
}
