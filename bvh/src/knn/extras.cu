// What follows from the neighbours' indices. A thread owns a place. The arrays may be null.

KERNEL add_extras(Points points, Members queries, u64 places, u32 k, i64* indices, u32 packs,
                  Real* positions, u32* counts) {
    const u64 place = thread_index();
    if (place >= places) return;
    const u32 row = place / k, rank = place % k;
    const i64 index = indices[place];
    const u32 point = first_row(points.members, member_holding(queries, row)) + index;
    if (positions)
        store_point(positions, place, points.dimensions,
                    index < 0 ? Vector3{} : point_at(points, point));
    // Packing changes no index's sign.
    const bool is_last = index < 0 ? rank == 0 : rank == k - 1 || indices[place + 1] < 0;
    if (counts && is_last) counts[row] = rank + (index >= 0);
    if (packs && index >= 0) indices[place] = point;
}
