// Ragged rows of points.

inline __device__ u32 first_row(const Samples& samples, u32 sample) {
    return samples.offsets ? samples.offsets[sample] : sample * samples.uniform_rows;
}

inline __device__ u32 rows_in(const Samples& samples, u32 sample) {
    return first_row(samples, sample + 1) - first_row(samples, sample);
}

inline __device__ u32 sample_of(const Samples& samples, u32 row) {
    if (samples.len == 1) return 0;
    if (!samples.offsets) return row / samples.uniform_rows;
    return last_start_at_or_before(row, samples.len,
                                   [&](u32 sample) { return samples.offsets[sample]; });
}

// A 2-D point has z = 0, which changes no distance.
inline __device__ float3 point_at(const Points& points, u32 row) {
    const f32* point = points.coordinates + u64(row) * points.dimensions;
    return {point[0], point[1], points.dimensions == 3 ? point[2] : 0};
}

inline __device__ bool is_finite(float3 point) {
    return isfinite(point.x) && isfinite(point.y) && isfinite(point.z);
}
