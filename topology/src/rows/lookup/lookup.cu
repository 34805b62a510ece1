// The row of each query's voxel. A thread owns a query, and walks down from the root.

KERNEL lookup(Directory batch, __grid_constant__ const Rows queries, i64* rows) {
    const u64 query = thread_index();
    if (query >= queries.end) return;
    const auto [member, voxel, fault] = locate(queries, query);
    rows[query] = fault == Fault::NONE ? Tree(batch, member).find_row(voxel) : -1;
}
