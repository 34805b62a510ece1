// Reading a search's lists. Their arrays are the caller's, so each start and index is held to its
// range.

// `query` may be one past the last.
inline __device__ u32 list_start(const DeviceLists& lists, u32 query) {
    if (!lists.starts) return query * (lists.pairs / lists.query_count);
    return min(u64(lists.starts[query]), u64(lists.pairs));
}

struct List {
    u32 query, start, end, first_point, points;

    __device__ List(const DeviceLists& lists, u32 query)
        : query(query), start(list_start(lists, query)), end(list_start(lists, query + 1)) {
        const u32 member = member_holding(lists.queries, query);
        first_point = first_row(lists.points, member);
        points = rows_in(lists.points, member);
    }

    // A pair's row of the features, or NO_ROW for padding.
    __device__ u32 row_of(const DeviceLists& lists, u32 pair) const {
        const u64 index = u64(__ldg(lists.indices + pair)) - (lists.is_packed ? first_point : 0);
        if (index >= points) return NO_ROW;
        if (lists.rows_of == OF_POINTS) return first_point + index;
        return lists.rows_of == OF_QUERIES ? query : pair;
    }
};
