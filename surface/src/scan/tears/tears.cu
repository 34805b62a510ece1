// Closing the tears of a closed object, as mod.rs says.

KERNEL mark_borders(DeviceField field, u8* marks, u32* alarm) {
    for_each_voxel(field, [&](i64 row, auto row_at) {
        const Around found(field, row_at);
        const u8 mark = found.is_at_tear() ? AT_TEAR : found.lacks_any_of(CUBE);
        marks[row] = mark;
        if (mark == AT_TEAR) raise(alarm);
    });
}

// In these two, a thread owns a voxel of a border. One lane counts for those that are like it.
KERNEL count_borders(Job job, const f32* distances, Border* borders) {
    if (thread_index() >= job.len) return;
    const i64 row = job.rows[thread_index()];
    Border& border = borders[job.borders[thread_index()]];
    u32* side = &border.sides[distances[row] < 0];
    const u32 alike = __match_any_sync(__activemask(), u64(side));
    if (lane_index() + 1 == __ffs(alike) && atomicAdd(side, __popc(alike)) == 0)
        border.piece = job.pieces[row];
    if (job.marks[row] == AT_TEAR) atomicAdd(&border.at_tears, 1);
}

KERNEL settle_signs(Job job, const f32* signs, f32* distances) {
    if (thread_index() >= job.len) return;
    const f32 sign = signs[job.borders[thread_index()]];
    f32& distance = distances[job.rows[thread_index()]];
    if (sign != 0) distance = sign * fmaxf(fabsf(distance), 0x1p-126f);
}
