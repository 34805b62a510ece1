// Finding a member's scanner, as scanner.rs says.

inline __device__ bool grazes(const Spots& spots, float3 eye) {
    return spots.mean([&](const Spot& spot) { return spot.facing(eye); }) < GRAZING;
}

inline __device__ float3 mean_normal_to(const Spots& spots, float3 eye) {
    return spots.mean([&](const Spot& spot) { return spot.normal_to(eye); });
}

// Called by the whole block. Each thread tries an axis.
inline __device__ bool has_blind_cone(const Spots& spots, float3 eye) {
    const float3 axis = direction_of(spots.random_way(threadIdx.x + 1));
    bool is_blind = true;
    for (u32 i = 0; i < SPOTS && is_blind; ++i) {
        const float3 way = spots.all[i].place - eye;
        is_blind = length(way) < OWN_RIG || dot(way, axis) < BLIND * length(way);
    }
    return __syncthreads_or(is_blind);
}

inline __device__ float3 eye_of(const Spots& spots, float3 origin, float3 up, bool& is_origin) {
    const float3 found = spots.search(), way = direction_of(mean_normal_to(spots, found)),
                 mirrored = found - way * (2 * dot(way, found));
    const bool is_mirrored =
        spots.misfit(mirrored) < spots.misfit(found) + (dot(mirrored - found, up) > 0 ? TIE : -TIE);
    const float3 best = is_mirrored ? mirrored : found;
    const Uneven plain = spots.unevenness(best);
    const f32 least = spots.misfit(best), gain = plain.gaps + plain.areas - least;
    is_origin =
        spots.misfit(origin) < least + LOST_AT_ORIGIN * gain + TIE && !grazes(spots, origin);
    return is_origin ? origin : best;
}

inline __device__ bool fits_far_half(const Spots& spots, float3 eye) {
    const f32 middle =
        expf(spots.mean([&](const Spot& spot) { return logf(length(spot.place - eye)); }));
    return spots.unevenness_from(eye, middle).areas <
           spots.unevenness(eye, middle).areas + MORE_IN_FAR_HALF;
}

inline __device__ u64 certainty_of(const Spots& spots, float3 eye) {
    const Uneven plain = spots.unevenness(eye),
                 afar = spots.unevenness_from(direction_of(eye) * WITHOUT_PERSPECTIVE),
                 seen = spots.unevenness_from(eye);
    const bool is_lattice =
        seen.gaps < GAPS_LEFT_BY_LATTICE * fminf(plain.gaps, TIMES_AFAR * afar.gaps) &&
        seen.areas < AREAS_LEFT_BY_LATTICE * fminf(plain.areas, TIMES_AFAR * afar.areas);
    if (grazes(spots, eye) || !fits_far_half(spots, eye)) return 0;
    if (is_lattice) return spots.is_narrow(eye) ? CERTAIN : LIKELY;
    return seen.areas < AREAS_LEFT * fminf(plain.areas, afar.areas) &&
                   length(mean_normal_to(spots, eye)) < FLAT
               ? LIKELY
               : 0;
}

// The spots from the origin.
struct Pyramid {
    const Spots& spots;
    float3 tip, mean;

    __device__ Pyramid(const Spots& spots, float3 tip)
        : spots(spots), tip(tip), mean(abs(spots.mean_direction(tip))) {}

    // With the axis along which they lie as z.
    __device__ float3 turned(float3 a) const {
        return mean.x == most(mean)   ? float3{a.y, a.z, a.x}
               : mean.y == most(mean) ? float3{a.z, a.x, a.y}
                                      : a;
    }

    __device__ float3 across(const Spot& spot, bool in_perspective) const {
        const float3 way = turned(spot.place - tip);
        return in_perspective ? way * (1 / fabsf(way.z)) : way;
    }

    struct Bounds {
        float3 middle, half;
    };

    __device__ Bounds bounds(bool in_perspective) const {
        float3 low = splat(F32_MAX), high = splat(-F32_MAX);
        for (u32 i = lane_index(); i < SPOTS; i += WARP) {
            const float3 at = across(spots.all[i], in_perspective);
            low = least(low, at), high = most(high, at);
        }
        low = {warp_min(low.x), warp_min(low.y)}, high = {warp_max(high.x), warp_max(high.y)};
        return {(low + high) * 0.5f, (high - low) * 0.5f};
    }

    // Called by the whole block.
    __device__ bool exists() const {
        const auto [middle, half] = bounds(true);
        const float3 own = abs(across(spots.all[threadIdx.x], true) - middle);
        return __syncthreads_or(own.x > CORNER * half.x && own.y > CORNER * half.y) &&
               most(mean) > NARROW && 2 * most(half) < WIDEST;
    }

    __device__ bool is_filled() const {
        const f32 seen = spots.mean([&](const Spot& spot) {
            const f32 depth = fabsf(turned(spot.place - tip).z),
                      facing = fabsf(dot(spot.normal, spot.place - tip));
            return spot.is_in_sight * spot.span * spot.span * facing / (depth * depth * depth);
        });
        const f32 plain = spots.mean(
            [&](const Spot& spot) { return spot.span * spot.span * fabsf(turned(spot.normal).z); });
        const float3 box = bounds(false).half, pyramid = bounds(true).half;
        return seen * box.x * box.y > FULLER * plain * pyramid.x * pyramid.y;
    }
};

// A block owns a member. All its threads take the same branches.
KERNEL __launch_bounds__(SPOTS)
    find_scanners(__grid_constant__ const Asking asking, Graph graph, Sides sides) {
    __shared__ Spot all[SPOTS];
    const u32 member = blockIdx.x, first = first_row(asking.members, member),
              len = rows_in(asking.members, member);
    if (len < SPOTS) return;
    const Spots spots = {all, asking.queries.dimensions};
    Spot& own = all[threadIdx.x];
    const u32 turn = draw_spot(asking, graph, first, len);
    if (__syncthreads_or(turn == NO_EDGE)) return;
    const Query query(asking, turn);
    own = {offset_to(asking, query.position, first) * -1.0f,
           normal_at(asking, graph.normals, query.row),
           offset_to(asking, query.position, graph.edges[u64(asking.queries.rows) + turn] / 2),
           sides.spans[query.row]};
    __syncthreads();
    const float3 centre = spots.mean([](const Spot& spot) { return spot.place; });
    const f32 unit = spots.mean([&](const Spot& spot) { return length_of(spot.place - centre); });
    __syncthreads();
    own = {(own.place - centre) * (1 / unit), own.normal, own.nearest * (1 / unit),
           own.span / unit};
    __syncthreads();

    const float3 origin = (offset_to(asking, {}, first) + centre) * (-1 / unit);
    bool is_origin;
    float3 eye = eye_of(spots, origin, xyz(sides.up), is_origin);
    const u64 certainty = certainty_of(spots, eye);
    const Pyramid pyramid(spots, origin);
    if (certainty == 0 && !pyramid.exists()) return;
    if (certainty == 0) eye = origin, is_origin = true;

    const Vector3 start = point_at(asking.queries, first);
    const double3 place =
        is_origin ? double3{} : double3{start.x, start.y, start.z} + widened(centre + eye * unit);
    const Scanner scanner = {{place.x, place.y, place.z}, max(certainty, LIKELY)};
    own.is_in_sight = sees(asking, sides.spans, query, own.normal, way_to(scanner, query.position),
                           CLEAR_OF_NOISE, OF_THE_WAY);
    const f32 in_sight = f32(__syncthreads_count(own.is_in_sight)) / SPOTS;
    const bool has_shadow = __syncthreads_or(!own.is_in_sight && own.facing(eye) > IN_SHADOW);
    const bool is_view = in_sight > IN_SIGHT_IF_LIKELY &&
                         (spots.is_narrow(eye) || (has_shadow && has_blind_cone(spots, eye)));
    if (is_view && (certainty != 0 || pyramid.is_filled()) && threadIdx.x == 0)
        graph.scanners[member] = {scanner.place,
                                  in_sight > IN_SIGHT_IF_CERTAIN ? scanner.certainty : LIKELY};
}

// A thread owns a point.
KERNEL face_scanners(__grid_constant__ const Asking asking, Graph graph, const f32* spans) {
    const Query query(asking, thread_index());
    const Scanner& scanner = graph.scanners[query.member];
    if (!query.is_asked || scanner.certainty == 0) return;
    const float3 way = way_to(scanner, query.position),
                 normal = normal_at(asking, graph.normals, query.row);
    if (!(dot(normal, way) < 0)) return;
    if (scanner.certainty == CERTAIN ||
        (!(graph.verdicts[graph.patches[query.row]] & LARGE) &&
         sees(asking, spans, query, normal, way, CLEAR_OF_NOISE, OF_THE_WAY)))
        turn(asking, graph.normals, query.row);
}
