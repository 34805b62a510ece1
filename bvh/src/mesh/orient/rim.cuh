// The exact winding number of an open mesh, from its rim alone. The twin of rim.rs.
//
// Join each edge of the rim to a point at infinity. Those strips have the mesh's own rim, so their
// winding number differs from the mesh's by a whole number. Half of each strip's solid angle is the
// argument of a complex number (Van Oosterom and Strackee, 1983), so one product sums them all.
// With `a` and `b` as below, that number is `a . b + i away . (a x b)`. In this form f32 suffices,
// even near the lines to infinity.

inline __device__ u32 rim_start(const DeviceMesh& mesh, u32 member) {
    return min(3ull * first_row(mesh.members, member), u64(MOST_RIM_EDGES) * member);
}

inline __device__ bool is_listed(const DeviceRim& rim, u32 member) {
    return rim.summaries[member].rim_edges <= MOST_RIM_EDGES;
}

// From a winding number that is right to within a half. It stays `rough` if the rim is not listed.
inline __device__ f32 refined_winding(const DeviceMesh& mesh, const DeviceRim& rim, u32 member,
                                      float3 query, f32 rough) {
    if (!is_listed(rim, member)) return rough;
    const u32 len = rim.summaries[member].rim_edges;
    const auto* edges = rim.edges + rim_start(mesh, member);
    const float3 away = {AWAY_X, AWAY_Y, AWAY_Z};
    const auto bisector = [&](const Array<f32, 3>& end) {
        const float3 apart = xyz(end) - query;
        return apart * rsqrtf(fmaxf(dot(apart, apart), 1e-30f)) + away;
    };
    float2 product = {1, 0};
#pragma unroll 4
    for (u32 i = 0; i < len; ++i) {
        const float3 a = bisector(edges[i][0]), b = bisector(edges[i][1]);
        const f32 along = dot(a, b), across = dot(away, cross(a, b));
        // Only the argument counts, so a rough scale will do.
        const f32 squared = along * along + across * across, scale = rsqrtf(squared);
        const float2 turn = squared > 1e-30f ? float2{along * scale, across * scale} : float2{1, 0};
        product = {product.x * turn.x - product.y * turn.y,
                   product.x * turn.y + product.y * turn.x};
    }
    const f32 fraction = atan2f(product.y, product.x) / (2 * PI);
    return fraction + rintf(rough - fraction);
}
