// Points and normals, for kernels whose queries are the tree's own points.

// From `from` to a point, which may both lie far from the origin.
inline __device__ float3 offset_to(const Asking& asking, Vector3 from, u32 row) {
    const Vector3 to = point_at(asking.queries, row);
    return {f32(to.x - from.x), f32(to.y - from.y), f32(to.z - from.z)};
}

inline __device__ float3 normal_at(const Asking& asking, const f32* normals, u32 row) {
    const f32* normal = normals + u64(row) * asking.queries.dimensions;
    return {normal[0], normal[1], asking.queries.dimensions == 3 ? normal[2] : 0};
}

inline __device__ void store_normal(const Asking& asking, f32* normals, u32 row, float3 normal) {
    f32* place = normals + u64(row) * asking.queries.dimensions;
    place[0] = normal.x, place[1] = normal.y;
    if (asking.queries.dimensions == 3) place[2] = normal.z;
}

inline __device__ void turn(const Asking& asking, f32* normals, u32 row) {
    store_normal(asking, normals, row, normal_at(asking, normals, row) * -1.0f);
}

// Zeros for a vector that has none.
inline __device__ float3 direction_of(float3 vector) {
    const float3 scaled = vector * (1 / most(abs(vector)));
    const f32 squared = dot(scaled, scaled);
    return isfinite(squared) && squared > 0 ? scaled * rsqrtf(squared) : splat(0);
}

// It holds where the square would not.
inline __device__ f32 length_of(float3 vector) { return dot(direction_of(vector), vector); }
