// Closing the tears of a closed object, as mod.rs says.

KERNEL mark_borders(DeviceField field, u8* marks, u32* alarm) {
    Surroundings(field).for_each_around([&](i64 row, Coord, Around found) {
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
    const bool is_inside = distances[row] < 0;
    const u32 alike = __match_any_sync(__activemask(), u64(&border.sides[is_inside])),
              by_sheets = __ballot_sync(alike, job.traits[row] & BY_SHEET) & alike;
    if (lane_index() + 1 == __ffs(alike)) {
        if (atomicAdd(&border.sides[is_inside], __popc(alike)) == 0) border.piece = job.pieces[row];
        atomicAdd(&border.by_sheets[is_inside], __popc(by_sheets));
    }
    if (job.marks[row] == AT_TEAR) atomicAdd(&border.at_tears, 1);
}

KERNEL settle_borders(Job job, const f32* signs, f32* distances) {
    if (thread_index() >= job.len) return;
    const f32 sign = signs[job.borders[thread_index()]];
    const i64 row = job.rows[thread_index()];
    if (sign != 0 && (sign < 0) != (distances[row] < 0))
        turn(distances[row]), job.marks[row] = CHANGED;
}

// Of another voxel it reads the distance only if the last step changed that, so this one does not.
KERNEL step_inward(Job job, DeviceField field, u32 step, f32* distances) {
    const Surroundings near(field);
    near.for_each_voxel([&](i64 row, Coord place) {
        if (job.marks[row] != 0 || !(job.traits[row] & LOOSE)) return;
        for (i32 side = 0; side < 6; ++side) {
            const i64 other = near.row_at(beside(place, side));
            if (other >= 0 && job.marks[other] == step &&
                (distances[other] < 0) != (distances[row] < 0)) {
                turn(distances[row]), job.marks[row] = step + 1;
                return;
            }
        }
    });
}
