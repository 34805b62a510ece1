// The generalized winding number: exact for faces nearby, and from the moments of parts far away.

// Twice the angle of this is a triangle's solid angle (Van Oosterom and Strackee, 1983).
template <class Vector>
__device__ float2 solid_tangent(Vector a, Vector b, Vector c) {
    const auto unit = [](Vector v) { return dot(v, v) > 0 ? v * rsqrt(dot(v, v)) : v; };
    a = unit(a), b = unit(b), c = unit(c);
    return {f32(1 + dot(a, b) + dot(b, c) + dot(c, a)), f32(dot(a, cross(b, c)))};
}

inline __device__ f32 winding_of(const Corners& at, float3 query) {
    // Close to the face, its side rests on digits that f32 lacks.
    constexpr f32 CLOSE = 1e-3;
    const auto precisely = [&](u32 i) { return widened(at[i]) - widened(query); };
    if (DIMENSIONS == 2)
        return atan2f(cross(precisely(0), precisely(1)).z, dot(precisely(0), precisely(1))) /
               (2 * PI);
    float2 tangent = solid_tangent(at[0] - query, at[1] - query, at[2] - query);
    if (tangent.x < CLOSE && fabsf(tangent.y) < CLOSE)
        tangent = solid_tangent(precisely(0), precisely(1), precisely(2));
    return atan2f(tangent.y, tangent.x) / (2 * PI);
}

inline __device__ bool is_far(const Disc& disc, float3 query, f32 radii = FAR_RADII) {
    const float3 apart = xyz(disc.centre) - query;
    return dot(apart, apart) > fmaxf(radii * radii * disc.radius * disc.radius, 1e-30f);
}

inline __device__ f32 winding_of(const Disc& disc, const Moments& moments, float3 query) {
    const float3 apart = xyz(disc.centre) - query, straight = xyz(moments.straight);
    const f32 inverse = rsqrtf(dot(apart, apart));
    const float3 towards = apart * inverse;
    const f32 along =
        dot(straight, towards * towards) + dot(xyz(moments.mixed), mixed(towards, towards));
    const f32 spread = straight.x + straight.y + straight.z - DIMENSIONS * along;
    const f32 seen = moments.flux * dot(xyz(disc.normal), towards) + spread * inverse;
    return DIMENSIONS == 2 ? seen * inverse * (1 / (2 * PI))
                           : seen * inverse * inverse * (1 / (4 * PI));
}

struct Winding : Solitary {
    const DeviceMesh& mesh;
    float3 query;
    f32 radii, sum = 0;

    __device__ bool opens(u32 part, const Bounds&) {
        const Disc disc = load_constant(mesh.discs + part);
        const f32 from_afar = winding_of(disc, load_constant(mesh.moments + part), query);
        sum += is_far(disc, query, radii) ? from_afar : 0;
        return !is_far(disc, query, radii);
    }

    __device__ void scan(u32 first, u32 count) {
        for (u32 i = 0; i < count; ++i)
            sum += winding_of(corners_of(load_constant(mesh.facets + first + i)), query);
    }
};

inline __device__ f32 winding_number(const DeviceMesh& mesh, u32 root, float3 query,
                                     f32 radii = FAR_RADII) {
    Winding search = {{}, mesh, query, radii};
    sweep(mesh, root, search);
    return search.sum;
}
