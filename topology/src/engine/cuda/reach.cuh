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

// The first and the last output that the inputs `from` to `to` can touch, cut to the range of i32.
inline __device__ int2 image(const Axis& axis, i32 from, i32 to) {
    const auto [factor, divisor, low, high, spacing] = axis;
    const auto cut = [](i64 output) -> i32 { return min(max(output, i64(I32_MIN)), i64(I32_MAX)); };
    return {cut(floor_divide(factor * from + low + divisor - 1, divisor)),
            cut(floor_divide(factor * to + high, divisor))};
}

// It may be empty.
inline __device__ IndexBox image(const Reach& reach, const IndexBox& voxels) {
    IndexBox box;
#pragma unroll
    for (u32 i = 0; i < 3; ++i) {
        const int2 ends = image(reach.axes[i], voxels.min[i], voxels.max[i]);
        box.min[i] = ends.x, box.max[i] = ends.y;
    }
    return box;
}
