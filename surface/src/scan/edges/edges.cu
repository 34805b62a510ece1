// Ending the surface where a scan does: the twin of mod.rs.

KERNEL drop_reversed(DeviceField field, const Array<i8, 3>* facings, u8* is_kept) {
    const Surroundings near(field);
    near.for_each_voxel([&](i64 row, Coord place) {
        const bool is_inside = field.values[row] < 0;
#pragma unroll
        for (u32 axis = 0; axis < 3; ++axis) {
            const i32 way = facings[row][axis] / 2, step = is_inside ? -way : way;
            if (way == 0) continue;
            const i64 other = near.row_at(
                place + Coord{step * (axis == 0), step * (axis == 1), step * (axis == 2)});
            if (other >= 0 && (field.values[other] < 0) != is_inside &&
                facings[other][axis] * way > 0)
                is_kept[row] = false;
        }
    });
}

// Of the far voxels, it leaves the corners of cells that the surface crosses.
KERNEL find_doubtful(DeviceField field, u8* is_far) {
    Surroundings(field).for_each_around([&](i64 row, Coord, Around around) {
        if (is_far[row]) is_far[row] = around.has_both_signs_in(CUBE);
    });
}

// In these two, a thread owns a doubtful voxel.
KERNEL find_open(const i64* rows, const i64* patches, u64 len, const u8* is_kept, u8* is_open) {
    if (thread_index() < len && !is_kept[rows[thread_index()]])
        is_open[patches[thread_index()]] = 1;
}

KERNEL drop_open(const i64* rows, const i64* patches, u64 len, const u8* is_open, u8* is_kept) {
    if (thread_index() < len) is_kept[rows[thread_index()]] = !is_open[patches[thread_index()]];
}
