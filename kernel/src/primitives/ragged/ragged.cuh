// Which rows belong to which member of a ragged batch. `Row` is u32 or u64, and must hold them all.

template <class Row = u32>
__device__ Row first_row(const Members& members, u32 member) {
    return members.offsets ? Row(members.offsets[member]) : Row(member) * members.uniform_rows;
}

inline __device__ u32 rows_in(const Members& members, u32 member) {
    return first_row(members, member + 1) - first_row(members, member);
}

template <class Row = u32>
__device__ u32 member_holding(const Members& members, Row row) {
    if (members.len == 1) return 0;
    if (!members.offsets) return row / members.uniform_rows;
    return last_start_at_or_before(row, members.len,
                                   [&](u32 member) { return Row(members.offsets[member]); });
}
