// Each point's voxel, and the greatest feature in each. A thread owns a point, or one channel of a
// point or of a voxel.

KERNEL assign_points(Directory batch, __grid_constant__ const Rows points, u32* rows, u32* counts,
                     u32* alarm) {
    if (thread_index() >= points.end) return;
    const auto [member, voxel, fault] = locate(points, thread_index());
    if (fault == Fault::NON_FINITE) raise(alarm);
    const u32 row = fault == Fault::NONE ? Tree(batch, member).find_row(voxel) : NO_ROW;
    rows[thread_index()] = row;
    if (row != NO_ROW) atomicAdd(counts + row, 1);
}

KERNEL share_out(u64 len, const u32* rows, const u32* counts, f32* shares) {
    if (thread_index() >= len) return;
    const u32 row = rows[thread_index()];
    shares[thread_index()] = row == NO_ROW ? 0 : 1.0f / counts[row];
}

// Rises with the value, and then falls with the point. It is never 0.
__device__ u64 rank_of(f32 value, u32 point) {
    const i32 bits = isnan(value) ? I32_MAX : __float_as_int(value + 0.0f);
    return u64(u32(bits ^ (bits >> 31 | I32_MIN))) << 32 | ~point;
}

KERNEL compete(u64 len, u64 channels, const u32* rows, const f32* features, u64* ranks) {
    const u64 place = thread_index();
    if (place >= len) return;
    const u32 point = place / channels, row = rows[point];
    if (row != NO_ROW)
        atomicMax(ranks + row * channels + place % channels, rank_of(features[place], point));
}

KERNEL name_winners(u64 len, u64 channels, const u64* ranks, const f32* features, u32* winners,
                    f32* values) {
    const u64 place = thread_index();
    if (place >= len) return;
    const u32 winner = winners[place] = ~u32(ranks[place]);
    if (winner != NO_ROW) values[place] = features[winner * channels + place % channels];
}

KERNEL reward_winners(u64 len, u64 channels, const u32* winners, const f32* upstream,
                      f32* gradient) {
    const u64 place = thread_index();
    if (place >= len || winners[place] == NO_ROW) return;
    gradient[winners[place] * channels + place % channels] = upstream[place];
}
