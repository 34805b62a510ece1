// Space cut into equal windows.

// Along one axis.
inline __device__ i64 window_of(const Windows& windows, u32 axis, i32 voxel) {
    const i64 side = windows.sides[axis], shifted = voxel + i64(windows.shift[axis]);
    if (side == 1) return shifted;
    return (shifted < 0 ? shifted - side + 1 : shifted) / side;
}
