// The exact winding number of an open mesh, from its rim alone. The twin of rim.rs.
//
// Join each edge of the rim to a point at infinity. Those strips have the mesh's own rim, so their
// winding number differs from the mesh's by a whole number. Half of each strip's solid angle is the
// argument of a complex number (Van Oosterom and Strackee, 1983), so one product sums them all.

inline __device__ u32 rim_start(const DeviceMesh& mesh, u32 member) {
    return min(3ull * first_row(mesh.members, member), u64(MOST_RIM_EDGES) * member);
}

// From a winding number that is right to within a half. It stays `rough` if the rim is not listed.
inline __device__ f32 refined_winding(const DeviceMesh& mesh, const DeviceRim& rim, u32 member,
                                      float3 query, f32 rough) {
    const u32 len = rim.summaries[member].rim_edges;
    if (len > MOST_RIM_EDGES) return rough;
    const auto* edges = rim.edges + rim_start(mesh, member);
    const double3 away = {AWAY_X, AWAY_Y, AWAY_Z};
    double2 product = {1, 0};
#pragma unroll 4
    for (u32 i = 0; i < len; ++i) {
        const double3 a = widened(xyz(edges[i][0])) - widened(query),
                      b = widened(xyz(edges[i][1])) - widened(query);
        const f64 to_a = length(a), to_b = length(b);
        const f64 along = to_a * to_b + dot(a, b) + dot(away, a) * to_b + dot(away, b) * to_a;
        const f64 across = dot(away, cross(a, b));
        const double2 next = {product.x * along - product.y * across,
                              product.x * across + product.y * along};
        // Only the argument counts, so a rough scale will do.
        const f32 size = fmaxf(fabsf(next.x), fabsf(next.y));
        const f64 scale = __fdividef(1, size);
        if (size > 1e-30f) product = {next.x * scale, next.y * scale};
    }
    const f32 fraction = atan2f(product.y, product.x) / (2 * PI);
    return fraction + rintf(rough - fraction);
}
