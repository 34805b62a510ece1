// From a row of a ragged input to its member and its voxel.

// A row that is ABSENT is padding, or has been dropped, which is no error.
enum class Fault { NONE, ABSENT, NON_FINITE, OUT_OF_RANGE };

struct Located {
    u32 member;
    Coord voxel;
    Fault fault;
};

inline __device__ u32 member_of_row(const Rows& rows, u64 row) {
    return member_holding(rows.members, row - rows.first);
}

inline __device__ const Frame& frame_of(const Rows& rows, u32 member) {
    return rows.frames ? rows.frames[member] : rows.frame;
}

inline __device__ f64 coordinate_of(const Rows& points, u64 row, u32 axis) {
    return points.kind == ROWS_OF_F32 ? reinterpret_cast<const f32*>(points.bytes)[3 * row + axis]
                                      : reinterpret_cast<const f64*>(points.bytes)[3 * row + axis];
}

// A true division, as on the host: a reciprocal would move points that lie on a border.
inline __device__ f64 to_index(const Frame& frame, f64 world, u32 axis) {
    return (world - frame.origin[axis]) / frame.voxel_size[axis];
}

inline __device__ Located locate(const Rows& rows, u64 row) {
    Located found = {member_of_row(rows, row), {}, Fault::NONE};
    if (rows.live && row >= *rows.live) return {found.member, {}, Fault::ABSENT};
    if (rows.kind >= ROWS_OF_SOME_IJK) {
        found.voxel = reinterpret_cast<const Coord*>(rows.bytes)[row];
        if (rows.kind != ROWS_OF_IJK && found.voxel[0] == NO_VOXEL_X)
            return {found.member, {}, Fault::ABSENT};
        return found;
    }

    const Frame& frame = frame_of(rows, found.member);
    bool finite = true, in_range = true;
#pragma unroll
    for (u32 axis = 0; axis < 3; ++axis) {
        const f64 position = coordinate_of(rows, row, axis);
        const f64 cell = floor(to_index(frame, position, axis) + 0.5);
        finite &= isfinite(position);
        in_range &= cell >= I32_MIN && cell <= I32_MAX;
        found.voxel[axis] = i32(cell);
    }
    if (!in_range) found.fault = finite ? Fault::OUT_OF_RANGE : Fault::NON_FINITE;
    return found;
}
