// The row and the query of every pair. A thread owns a pair.

KERNEL name_pairs(__grid_constant__ const DeviceLists lists, u32* rows, u32* queries) {
    if (thread_index() >= lists.pairs) return;
    const u32 pair = thread_index();
    rows[pair] = NO_ROW;
    if (lists.query_count == 0) return;
    const auto start_of = [&](u32 query) { return list_start(lists, query); };
    const List list(lists, lists.starts ? last_start_at_or_before(pair, lists.query_count, start_of)
                                        : pair / start_of(1));
    queries[pair] = list.query;
    if (list.start <= pair && pair < list.end) rows[pair] = list.row_of(lists, pair);
}
