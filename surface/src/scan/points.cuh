// A scan's points and normals.

using Position = Array<Real, 3>;

// Both may lie far from the origin.
inline __device__ float3 way_between(const Position& from, const Position& to) {
    return {f32(to[0] - from[0]), f32(to[1] - from[1]), f32(to[2] - from[2])};
}

inline __device__ float3 unit_or_zero(float3 vector) {
    const f32 inverse = rsqrtf(dot(vector, vector));
    return isfinite(inverse) ? vector * inverse : splat(0);
}
