// Which output voxels an input voxel can touch. The twin of reach.rs.

inline __device__ i64 floor_divide(i64 number, i64 divisor) {
    if ((divisor & (divisor - 1)) == 0) return number >> (__ffsll(divisor) - 1);
    return number >= 0 ? number / divisor : ~(~number / divisor);
}

inline __device__ Axis inverse(const Axis& axis) {
    return {axis.divisor, axis.factor, -axis.high, -axis.low, axis.spacing};
}

inline __device__ Reach inverse(const Reach& reach) {
    return {inverse(reach.axes[0]), inverse(reach.axes[1]), inverse(reach.axes[2])};
}

// What `voxels` can touch, cut to the range of i32. It may be empty.
inline __device__ IndexBox image(const Reach& reach, const IndexBox& voxels) {
    IndexBox image;
#pragma unroll
    for (u32 i = 0; i < 3; ++i) {
        const auto [factor, divisor, low, high, spacing] = reach.axes[i];
        const i64 first = floor_divide(factor * voxels.min[i] + low + divisor - 1, divisor);
        const i64 last = floor_divide(factor * voxels.max[i] + high, divisor);
        image.min[i] = min(max(first, i64(I32_MIN)), i64(I32_MAX));
        image.max[i] = min(max(last, i64(I32_MIN)), i64(I32_MAX));
    }
    return image;
}
