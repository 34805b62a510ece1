// Ragged rows of points.

inline __device__ u32 sample_of(const Members& samples, u32 row) {
    return member_holding(samples, row);
}

// A 2-D point has z = 0, which changes no distance.
inline __device__ float3 point_at(const Points& points, u32 row) {
    const f32* point = points.coordinates + u64(row) * points.dimensions;
    return {point[0], point[1], points.dimensions == 3 ? point[2] : 0};
}

inline __device__ bool is_finite(float3 point) {
    return isfinite(point.x) && isfinite(point.y) && isfinite(point.z);
}
