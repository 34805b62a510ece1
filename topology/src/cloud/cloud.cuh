// From a row of a ragged input to its member and its voxel.

enum class Fault { NONE, NON_FINITE, OUT_OF_RANGE };

struct Located {
    u32 member;
    Coord voxel;
    Fault fault;
};

inline __device__ Located locate(const Rows& rows, u64 row) {
    const auto first_row = [&](u32 member) { return rows.spans[member].first_row; };
    Located found = {last_start_at_or_before(row, rows.members, first_row), {}, Fault::NONE};
    if (rows.kind == ROWS_OF_IJK) {
        found.voxel = reinterpret_cast<const Coord*>(rows.bytes)[row];
        return found;
    }

    const Span& span = rows.spans ? rows.spans[found.member] : rows.first;
    bool finite = true, in_range = true;
#pragma unroll
    for (u32 axis = 0; axis < 3; ++axis) {
        const f64 position = rows.kind == ROWS_OF_F32
                                 ? reinterpret_cast<const f32*>(rows.bytes)[3 * row + axis]
                                 : reinterpret_cast<const f64*>(rows.bytes)[3 * row + axis];
        // A true division, as on the host: a reciprocal would move points that lie on a border.
        const f64 cell = floor((position - span.origin[axis]) / span.voxel_size[axis] + 0.5);
        finite &= isfinite(position);
        in_range &= cell >= I32_MIN && cell <= I32_MAX;
        found.voxel[axis] = i32(cell);
    }
    if (!in_range) found.fault = finite ? Fault::OUT_OF_RANGE : Fault::NON_FINITE;
    return found;
}
