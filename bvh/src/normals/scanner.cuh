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
                   seen.areas < plain.areas - AREAS_GAINED && length(eye) < FARTHEST_BY_AREAS &&
                   length(mean_normal_to(spots, eye)) < FLAT
               ? LIKELY
               : 0;
}

inline __device__ bool is_even(const Spots& spots, float3 eye) {
    return spots.unevenness(eye).areas <
           spots.unevenness_from(direction_of(eye) * WITHOUT_PERSPECTIVE).areas + TIE;
}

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
    const Pyramid pyramid(spots, origin);
    const bool has_pyramid = pyramid.exists() && !grazes(spots, origin);
    bool is_origin = true;
    float3 eye = origin;
    u64 certainty = CERTAIN;
    if (!(has_pyramid && pyramid.has_lattice()))
        eye = eye_of(spots, origin, xyz(sides.up), is_origin), certainty = certainty_of(spots, eye);
    if (certainty == 0 && !(has_pyramid && pyramid.has_corners() && is_even(spots, origin))) return;
    if (certainty == 0) eye = origin, is_origin = true;

    const Vector3 start = point_at(asking.queries, first);
    const double3 place =
        is_origin ? double3{} : double3{start.x, start.y, start.z} + widened(centre + eye * unit);
    const Scanner scanner = {{place.x, place.y, place.z}, max(certainty, LIKELY)};
    own.is_in_sight = length(own.place - eye) < OWN_RIG ||
                      sees(asking, sides.spans, query, own.normal, way_to(scanner, query.position),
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
