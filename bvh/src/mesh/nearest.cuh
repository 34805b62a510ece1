// The search for a mesh's nearest face. The twin of nearest.rs.
//
// Seen from afar, a great many boxes have a corner that is nearer than the surface. A disc bulges
// far less, so with both bounds only a few parts of each level stay open.

// The nearest point of a face.
struct Contact {
    f32 squared, u, v;
    float3 point;
};

// Both are out of line, since they are rare and take many registers.
__device__ __noinline__ f32 precise_squared(const Facet* facet, float3 query) {
    return precise_spot(corners_of(*facet), query).squared;
}
__device__ __noinline__ Contact precise_contact(const Facet* facet, float3 query) {
    const Spot<double3> spot = precise_spot(corners_of(*facet), query);
    return {f32(spot.squared), f32(spot.u), f32(spot.v), narrowed(widened(query) - spot.rest)};
}

// The walk wants only the distance, and is faster with a call that returns no more.
template <bool IS_WHOLE>
__device__ Contact contact_with(const Facet* facet, float3 query) {
    const Corners at = corners_of(load_constant(facet));
    const float3 ab = at[1] - at[0], ac = at[2] - at[0], to_query = query - at[0];
    const Spot<float3> spot = nearest_spot(ab, ac, to_query);
    if (spot.squared < CLOSE_SHARE * CLOSE_SHARE * fmaxf(dot(ab, ab), dot(to_query, to_query)))
        return IS_WHOLE ? precise_contact(facet, query) : Contact{precise_squared(facet, query)};
    return {spot.squared, spot.u, spot.v, at[0] + ab * spot.u + ac * spot.v};
}

struct Nearest : Solitary {
    const DeviceMesh& mesh;
    float3 query;
    f32 bound = F32_MAX;
    u32 place = NO_FACE;

    __device__ f32 least_in(u32 part, const Bounds& bounds) const {
        const Disc disc = load_constant(mesh.discs + part);
        const float3 outside = most(abs(query - xyz(bounds.centre)) - xyz(bounds.half), float3{});
        const float3 apart = query - xyz(disc.centre);
        const f32 height = dot(apart, xyz(disc.normal)),
                  level = fmaxf(dot(apart, apart) - height * height, 0);
        const f32 above = fmaxf(fabsf(height) - disc.thickness, 0),
                  beside = fmaxf(level * rsqrtf(level) - disc.radius, 0);
        return fmaxf(dot(outside, outside), above * above + beside * beside) * (1 - SLACK);
    }

    __device__ void scan(u32 first, u32 count) {
        for (u32 at = first; at < first + count; ++at) {
            const f32 squared = contact_with<false>(mesh.facets + at, query).squared;
            if (squared < bound) bound = squared, place = at;
        }
    }
};
