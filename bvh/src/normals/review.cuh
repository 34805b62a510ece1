// Turning back what the forest has left inside out, as review.rs says. A thread owns a place in the
// order by parts. The kernels run twice: for the winding numbers, and then for the gains.

inline __device__ u32 slot_of(u32 len, u32 level, u32 at) {
    return (len >> (RUN_BITS * level + 2)) + (at >> RUN_BITS * level);
}

inline __device__ f32 span_of(const Asking& asking, f32 area) {
    return asking.queries.dimensions == 3 ? sqrtf(area) : area;
}

inline __device__ float3 way_to(const Array<Real, 3>& from, const Array<Real, 3>& to) {
    return {f32(to[0] - from[0]), f32(to[1] - from[1]), f32(to[2] - from[2])};
}

inline __device__ float3 normal_of(const Run& run) {
    return {f32(run.normal[0]), f32(run.normal[1]), f32(run.normal[2])};
}

// A place past the last stands in for it, and is not reviewed.
struct Place {
    u32 index, row;
    Part& part;
    // These count within the part.
    u32 at, len;
    Run* runs;
    bool is_reviewed;

    __device__ Place(const Asking& asking, const Sides& sides, const Review& review, u64 wanted)
        : index(min(wanted, asking.queries.rows - 1ull)),
          row(review.rows[index]),
          part(sides.parts[review.roots[index]]),
          at(index - part.start),
          len(part.end - part.start),
          runs(review.runs + slot_of(part.start, 0, part.start)),
          is_reviewed(index == wanted && part.has_patches) {}

    __device__ Run point(const Asking& asking, const Graph& graph, const Sides& sides) const {
        const Vector3 centre = point_at(asking.queries, row);
        const float3 normal = normal_at(asking, graph.normals, row);
        return {
            {centre.x, centre.y, centre.z}, 0, {normal.x, normal.y, normal.z}, sides.spans[row]};
    }
};

// The thread owns a turn, so each part's points stay in the tree's order.
KERNEL key_by_parts(__grid_constant__ const Asking asking, Graph graph, Sides sides,
                    Review review) {
    const InPart own(asking, graph, sides);
    if (!own.exists) return;
    review.roots[thread_index()] = own.link / 2, review.rows[thread_index()] = own.query.row;
    if (graph.patches[own.query.row] != graph.patches[own.link / 2] && !own.part.has_patches &&
        !graph.scanners[own.query.member].certainty)
        own.part.has_patches = true;
}

KERNEL bound_parts(__grid_constant__ const Asking asking, Sides sides, Review review) {
    const u64 at = thread_index();
    if (at >= asking.queries.rows) return;
    const u32 root = review.roots[at];
    if (at == 0 || review.roots[at - 1] != root) sides.parts[root].start = at;
    if (at + 1 == asking.queries.rows || review.roots[at + 1] != root)
        sides.parts[root].end = at + 1;
}

KERNEL list_points(__grid_constant__ const Asking asking, Graph graph, Sides sides, Review review,
                   u32 is_for_gains) {
    const Place own(asking, sides, review, thread_index());
    if (!own.is_reviewed) return;
    Run run = own.point(asking, graph, sides);
    if (is_for_gains) {
        const bool is_solid = is_closed(own.part, MOST_LEAK_OF_CAVITY) && own.part.depth > 0;
        const f32 lack = (is_solid ? SOUND_ON_SOLID : SOUND_ELSEWHERE) - review.windings[own.index];
        run.span *= span_of(asking, fmaxf(lack, 0));
    }
    own.runs[slot_of(own.len, 0, own.at)] = run;
}

// A thread owns a run's length of places, and the run that has the last of them.
KERNEL join_runs(__grid_constant__ const Asking asking, Sides sides, Review review, u32 level) {
    const u32 length = 1 << RUN_BITS * level;
    const Place own(asking, sides, review, (thread_index() + 1) * length - 1);
    const u32 first = own.at / length * length;
    if (!own.is_reviewed || first + length > own.len) return;
    const Run* below = own.runs + slot_of(own.len, level - 1, first);
    Run joined = below[0];
#pragma unroll
    for (u32 i = 1; i < 1 << RUN_BITS; ++i)
        if (below[i].span > joined.span) joined = below[i];
    if (joined.span > 0) {
        f32 area = 0;
        float3 shift = {}, normal = {};
#pragma unroll
        for (u32 i = 0; i < 1 << RUN_BITS; ++i) {
            const Run run = below[i];
            const f32 share = area_of(asking, run.span / joined.span);
            area += share, normal = normal + normal_of(run) * share;
            shift = shift + way_to(joined.centre, run.centre) * share;
        }
        shift = shift * (1 / area), normal = normal * (1 / area);
        const auto [x, y, z] = vector(joined.centre);
        joined = {{x + shift.x, y + shift.y, z + shift.z},
                  0,
                  {normal.x, normal.y, normal.z},
                  joined.span * span_of(asking, area)};
#pragma unroll
        for (u32 i = 0; i < 1 << RUN_BITS; ++i) {
            const Real reach = below[i].radius + length_of(way_to(joined.centre, below[i].centre));
            if (below[i].span > 0) joined.radius = fmax(joined.radius, reach);
        }
    }
    own.runs[slot_of(own.len, level, first)] = joined;
}

// The lanes of one part go in step, so that they read the same run.
KERNEL sum_turns(__grid_constant__ const Asking asking, Graph graph, Sides sides, Review review,
                 u32 is_for_gains) {
    const Place own(asking, sides, review, thread_index());
    if (!__any_sync(ALL_LANES, own.is_reviewed)) return;
    const u32 lanes = __match_any_sync(ALL_LANES, own.part.start),
              len = own.part.has_patches ? own.len : 0;
    const Run point = own.point(asking, graph, sides);
    const f32 scale = 1 / f32(point.span);
    f32 sum = 0;
    const auto add = [&](const Run& run) {
        const float3 way = way_to(point.centre, run.centre) * scale;
        const f32 inverse = rsqrtf(dot(way, way) + SOFTENING);
        // A choice between the runs themselves would put both in local memory.
        const f32 term = dot(way, is_for_gains ? normal_of(point) : normal_of(run)) * inverse *
                         area_of(asking, f32(run.span) * scale * inverse);
        if (run.span > 0) sum += term;
    };
    const auto is_near = [&](const Run& run) {
        const float3 way = way_to(point.centre, run.centre) * scale;
        const f32 reach = AFAR * f32(run.radius) * scale;
        return __any_sync(lanes, dot(way, way) < reach * reach);
    };
    for (u32 at = 0, level = (31 - __clz(own.len)) / RUN_BITS; at < len;) {
        const Run run = load_constant(own.runs + slot_of(len, level, at));
        // A point has no radius, so it is never near.
        if (!is_near(run)) {
            add(run);
        } else if (level == 1) {
            const Run* points = own.runs + slot_of(len, 0, at);
#pragma unroll
            for (u32 i = 0; i < 1 << RUN_BITS; ++i) add(load_constant(points + i));
        } else {
            --level;
            continue;
        }
        at += 1 << RUN_BITS * level;
        level = u32(min(__ffs(at) - 1, 31 - __clz(len - at))) / RUN_BITS;
    }
    sum *= sides.turns_per_angle;
    if (own.is_reviewed) review.windings[own.index] = sum;
    add_to(is_for_gains ? review.gains + graph.patches[own.row] : &own.part.depth,
           {is_for_gains ? sum - LEAST_GAIN : fabsf(sum) - LEAST_DEPTH}, own.is_reviewed);
}

// The thread owns a row.
KERNEL turn_patches(__grid_constant__ const Asking asking, Graph graph, Review review) {
    const u64 row = thread_index();
    if (row < asking.queries.rows && review.gains[graph.patches[row]] > 0)
        turn(asking, graph.normals, row);
}
