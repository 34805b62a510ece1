// Choosing the side of each tree and part, as sides.rs says. A thread owns a point.

// Called by the whole warp. The lanes that have the same sums go together, and then each is added
// by one lane, since most of a cloud adds to the same few.
template <u32 N>
__device__ void add_to(f32* sums, const f32 (&terms)[N], bool is_counted) {
    for (u32 left = __ballot_sync(ALL_LANES, is_counted); left;) {
        f32* place = reinterpret_cast<f32*>(__shfl_sync(ALL_LANES, u64(sums), __ffs(left) - 1));
        const bool is_in = is_counted && sums == place;
        f32 own = 0;
#pragma unroll
        for (u32 i = 0; i < N; ++i) {
            const f32 sum = warp_sum(is_in ? terms[i] : 0);
            if (i == lane_index()) own = sum;
        }
        if (own != 0) atomicAdd(place + lane_index(), own);
        left &= ~__ballot_sync(ALL_LANES, is_in);
    }
}

inline __device__ float3 centre_of(const Part& part) { return xyz(part.places) * (1 / part.count); }

inline __device__ bool is_closed(const Part& part, f32 most_leak) {
    return length_of(xyz(part.flux)) < most_leak * part.area;
}

inline __device__ bool faces_inward(const Part& part) {
    const f32 vote = part.votes[0] + (is_closed(part, MOST_LEAK_OF_CAVITY) ? part.votes[1] : 0);
    return (fabsf(part.height) > TERRAIN * part.count ? part.height : vote) < 0;
}

inline __device__ bool is_tight(const Asking& asking, const Part& part) {
    const float3 along = xyz(part.moments[0]) * (1 / part.radius),
                 across = xyz(part.moments[1]) * (1 / part.radius);
    const u32 dimensions = asking.queries.dimensions;
    const float3 uneven =
        along - float3{1, 1, dimensions - 2.0f} * (dot(along, splat(1)) / dimensions);
    return is_closed(part, MOST_LEAK_OF_HOLDER) &&
           sqrtf(dot(uneven, uneven) + dot(across, across) / 2) < MOST_LEAK_OF_HOLDER * part.area;
}

// From a length to an area, which in 2-D is a length.
inline __device__ f32 area_of(const Asking& asking, f32 length) {
    return asking.queries.dimensions == 3 ? length * length : length;
}

// A thread past the last point stands in for it, and adds nothing.
struct InPart {
    bool exists;
    Query query;
    u32 link;
    Part& part;
    // The member's parts are listed from here, and counted in this row's part.
    u32 first;

    __device__ InPart(const Asking& asking, const Graph& graph, const Sides& sides)
        : exists(thread_index() < asking.queries.rows),
          query(asking, min(thread_index(), asking.queries.rows - 1ull)),
          link(graph.links[query.row]),
          part(sides.parts[link / 2]),
          first(first_row(asking.members, query.member)) {}

    __device__ bool is_root() const { return exists && link / 2 == query.row; }

    __device__ float3 from_root(const Asking& asking) const {
        return offset_to(asking, query.position, link / 2) * -1.0f;
    }
};

KERNEL sum_centres(__grid_constant__ const Asking asking, Graph graph, Sides sides) {
    const InPart own(asking, graph, sides);
    const float3 place = own.from_root(asking);
    add_to(&own.part.places[0], {place.x, place.y, place.z, 1.0f}, own.exists);
}

KERNEL count_votes(__grid_constant__ const Asking asking, Graph graph, Sides sides) {
    const InPart own(asking, graph, sides);
    const float3 away = own.from_root(asking) - centre_of(own.part), direction = direction_of(away),
                 normal = normal_at(asking, graph.normals, own.query.row) *
                          (own.link % 2 ? -1.0f : 1.0f);
    const bool is_flat = asking.queries.dimensions == 2;
    const f32 height = is_flat ? normal.y : normal.z,
              vertical = height * (is_flat ? direction.y : direction.z),
              area = area_of(asking, sides.spans[own.query.row] / sides.spans[own.link / 2]);
    const float3 flux = normal * area, along = flux * away,
                 across = mixed(flux, away) + mixed(away, flux);
    add_to(&own.part.votes[0],
           {dot(normal, direction + xyz(sides.up)) - vertical, vertical, height, flux.x, flux.y,
            flux.z, area, along.x, along.y, along.z, across.x, across.y, across.z},
           own.exists);
    // The bits of a length are in its order.
    if (length_of(away) > own.part.radius)
        atomicMax(reinterpret_cast<u32*>(&own.part.radius), __float_as_uint(length_of(away)));
}

// The thread owns a row, and clears its hook for `join_trees`.
KERNEL turn_outward(__grid_constant__ const Asking asking, Graph graph, Sides sides) {
    const u64 row = thread_index();
    if (row >= asking.queries.rows) return;
    const u32 link = graph.links[row];
    const bool is_inward = graph.verdicts[link / 2] & SETTLED ? graph.verdicts[link / 2] & TURNED
                                                              : faces_inward(sides.parts[link / 2]);
    if (link % 2 != is_inward) turn(asking, graph.normals, row);
    graph.hooks[row] = 0;
}

KERNEL list_closed_parts(__grid_constant__ const Asking asking, Graph graph, Sides sides) {
    const InPart own(asking, graph, sides);
    if (own.is_root() && is_closed(own.part, MOST_LEAK_OF_CAVITY))
        sides.listed[own.first + atomicAdd(&sides.parts[own.first].listed, 1)] = own.query.row;
}

// Whether `outer` is the larger, and has the root of `inner` within its radius.
inline __device__ bool may_hold(const Asking& asking, const Sides& sides, u32 outer, u32 inner) {
    const Part& part = sides.parts[outer];
    const float3 root = offset_to(asking, point_at(asking.queries, outer), inner);
    return sides.parts[inner].radius < part.radius &&
           length_of(root - centre_of(part)) < part.radius;
}

// The whole warp goes through the list for each of its roots.
KERNEL find_holders(__grid_constant__ const Asking asking, Graph graph, Sides sides) {
    const InPart own(asking, graph, sides);
    const bool asks =
        own.is_root() && (is_tight(asking, own.part) || own.part.count >= LEAST_PATCH);
    for (u32 left = __ballot_sync(ALL_LANES, asks); left; left &= left - 1) {
        const u32 outer = __shfl_sync(ALL_LANES, own.query.row, __ffs(left) - 1),
                  first = __shfl_sync(ALL_LANES, own.first, __ffs(left) - 1);
        bool holds = false;
        for (u32 i = lane_index(); i < sides.parts[first].listed && !holds; i += WARP)
            holds = may_hold(asking, sides, outer, sides.listed[first + i]);
        if (holds) sides.parts[outer].may_hold = true;
    }
}

KERNEL sum_windings(__grid_constant__ const Asking asking, Graph graph, Sides sides) {
    const InPart own(asking, graph, sides);
    const bool holds =
        own.exists && own.part.may_hold &&
        (is_tight(asking, own.part) || graph.verdicts[graph.patches[own.query.row]] & SEALED);
    if (!__any_sync(ALL_LANES, holds)) return;
    const float3 normal = normal_at(asking, graph.normals, own.query.row);
    const u32 len = sides.parts[own.first].listed;
    for (u32 i = 0; __any_sync(ALL_LANES, holds && i < len); ++i) {
        const u32 inner = i < len ? sides.listed[own.first + i] : own.link / 2;
        const float3 way = offset_to(asking, own.query.position, inner);
        const f32 angle = area_of(asking, sides.spans[own.query.row] / length_of(way));
        add_to(&sides.parts[inner].winding, {-dot(normal, direction_of(way)) * angle},
               holds && may_hold(asking, sides, own.link / 2, inner));
    }
}

KERNEL turn_cavities(__grid_constant__ const Asking asking, Graph graph, Sides sides) {
    const u64 row = thread_index();
    if (row >= asking.queries.rows) return;
    const f32 winding = sides.parts[graph.links[row] / 2].winding * sides.turns_per_angle;
    if (__float2uint_rn(winding) % 2) turn(asking, graph.normals, row);
}
