// Replaces each value with the mean over its voxel and the active ones among its 26 neighbours.
// A thread owns a row.

KERNEL smooth(BlockView blocks, const f32* values, f32* smoothed) {
    const u64 row = vbm::first_row(blocks) + thread_index();
    if (row >= vbm::end_row(blocks)) return;

    const vbm::Voxel voxel = vbm::decode(blocks, row);
    f32 sum = 0, count = 0;
    for (i32 tap = 0; tap < 27; ++tap) {
        const i64 neighbor = voxel.neighbor(tap / 9 - 1, tap / 3 % 3 - 1, tap % 3 - 1);
        if (neighbor >= 0) sum += values[neighbor], count += 1;
    }
    smoothed[row] = sum / count;
}
