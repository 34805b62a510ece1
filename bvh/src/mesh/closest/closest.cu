// The nearest point of a mesh. A thread owns a query.
//
// Seen from afar, a great many boxes have a corner that is nearer than the surface. A disc bulges
// far less, so with both bounds only a few parts of each level stay open.

// A point of a face, by the weights of its second and third corner.
struct Spot {
    f32 squared, u, v;
};

// It tries a point of each edge and one of the inside, so a sliver needs no case of its own.
__device__ Spot nearest_spot(const Corners& at, float3 query) {
    const float3 ab = at[1] - at[0], ac = at[2] - at[0], to_query = query - at[0];
    Spot best = {unbounded()};
    const auto consider = [&](f32 u, f32 v) {
        const float3 rest = to_query - ab * u - ac * v;
        if (dot(rest, rest) < best.squared) best = {dot(rest, rest), u, v};
    };
    consider(nearest_along(ab, to_query), 0);
    if (DIMENSIONS == 2) return best;
    const f32 along_bc = nearest_along(ac - ab, to_query - ab);
    consider(1 - along_bc, along_bc);
    consider(0, nearest_along(ac, to_query));

    // Measured across ab first, so that an error in v moves the point only across a sliver.
    const f32 inverse = __fdividef(1, dot(ab, ab)), of_c = dot(ac, ab) * inverse,
              of_query = dot(to_query, ab) * inverse;
    const float3 height = ac - ab * of_c;
    const f32 v = __fdividef(dot(to_query - ab * of_query, height), dot(height, height)),
              u = of_query - v * of_c;
    if (u >= 0 && v >= 0 && u + v <= 1) consider(u, v);
    return best;
}

struct Nearest : Solitary {
    const DeviceMesh& mesh;
    float3 query;
    f32 bound = F32_MAX, u = 0, v = 0;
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
            const Spot spot = nearest_spot(corners_of(load_constant(mesh.facets + at)), query);
            if (spot.squared < bound) bound = spot.squared, u = spot.u, v = spot.v, place = at;
        }
    }
};

KERNEL __launch_bounds__(THREADS)
    find_closest(__grid_constant__ const Probing probing, f32* distances, i64* faces,
                 f32* barycentric, f32* points) {
    if (thread_index() >= probing.rows) return;
    const Probe probe(probing);
    Nearest nearest = {{}, probing.mesh, probe.point};
    if (probe.is_good) descend<true>(probing.mesh, probe.root, nearest);

    const bool is_found = nearest.place != NO_FACE;
    const Facet facet = is_found ? probing.mesh.facets[nearest.place] : Facet{{}, NO_FACE};
    const Corners at = corners_of(facet);
    distances[probe.row] = is_found ? sqrtf(nearest.bound) : unbounded();
    faces[probe.row] = i32(facet.index);
    store_row(barycentric, probe.row,
              {is_found ? fmaxf(1 - nearest.u - nearest.v, 0) : 0, nearest.u, nearest.v});
    store_row(points, probe.row, at[0] + (at[1] - at[0]) * nearest.u + (at[2] - at[0]) * nearest.v);
}
