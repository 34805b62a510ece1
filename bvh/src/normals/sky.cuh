// Settling a patch's side by what it sees, as sky.rs says. A thread owns a point.

// Half a line, as a search of the tree. Lengths count in its point's spans.
struct Look : Solitary {
    const Packed* packed;
    Vector3 origin;
    f32 scale;
    float3 normal, direction;
    bool is_stopped = false;

    __device__ float3 way_to(const Array<Real, 3>& to) const {
        return float3{f32(to[0] - origin.x), f32(to[1] - origin.y), f32(to[2] - origin.z)} * scale;
    }

    __device__ bool passes(float3 way, f32 reach) const {
        const float3 aside = way - direction * fmaxf(dot(way, direction), 0);
        return dot(aside, aside) <= reach * reach;
    }

    __device__ Candidate bound() const { return candidate(Real(is_stopped ? 0 : infinity()), 0); }

    __device__ Candidate least_in(const Child& child) const {
        const float3 least = way_to(child.min), most = way_to(child.max);
        const bool is_met = passes((least + most) * 0.5f, 1 + length(most - least) / 2);
        return is_met ? least_in_box(child, origin) : candidate(Real(infinity()), 0);
    }

    __device__ void scan(u32 first, u32 count) {
        for (u32 i = 0; i < count; ++i) {
            const float3 way = way_to(load_constant(packed + first + i).position);
            is_stopped |= dot(way, normal) > LEAST_HEIGHT && passes(way, 1);
        }
    }
};

inline __device__ float3 lots_of(Vector3 place) {
    const auto with = [](u64 bits, f64 c) { return scrambled(bits ^ __double_as_longlong(c)); };
    const u64 bits = with(with(with(1, place.x), place.y), place.z);
    return float3{f32(u32(bits >> 32)), f32(u32(bits)), f32(u32(bits << 16))} * 0x1p-32f;
}

// It also notes the patches.
KERNEL count_patches(__grid_constant__ const Asking asking, Graph graph, Sights* sights) {
    const bool exists = thread_index() < asking.queries.rows;
    const u32 row = Query(asking, thread_index()).row, root = graph.links[row] / 2;
    if (exists) graph.patches[row] = root;
    add_to(&sights[root].points, {1.0f}, exists);
}

// Few points look, so each side has a thread of its own, which halves the wait for them.
KERNEL look_around(__grid_constant__ const Asking asking, Graph graph, const f32* spans,
                   Sights* sights) {
    if (thread_index() / 2 >= asking.queries.rows) return;
    const Query query(asking, thread_index() / 2);
    const u32 link = graph.links[query.row], side = thread_index() % 2;
    Sights& own = sights[link / 2];
    const auto [lot, around, height] = lots_of(query.position);
    if (own.points < LEAST_TO_LOOK || lot * own.points > LINES) return;

    const bool is_flat = asking.queries.dimensions == 2;
    const f32 z = is_flat ? 0 : 2 * height - 1, across = sqrtf(1 - z * z),
              sign = side == link % 2 ? 1 : -1;
    const float3 aside = {cospif(2 * around) * across, sinpif(2 * around) * across, z},
                 normal = normal_at(asking, graph.normals, query.row),
                 direction = direction_of(normal + aside * SCATTER) * sign;
    Look look = {{},       asking.tree.packed, query.position, 1 / spans[query.row], normal * sign,
                 direction};
    walk_by_lane<true>(asking.tree, query.member, look);
    if (side == 0) {
        atomicAdd(&own.lines, 1);
        for (u32 i = 0; i < 3; ++i) atomicAdd(&own.normals[i], array(look.normal)[i]);
    }
    if (look.is_stopped) return;
    atomicAdd(&own.free[side], 1);
    if ((is_flat ? direction.y : direction.z) > STEEP) atomicAdd(&own.steep[side], 1);
}

inline __device__ float3 mean_normal(const Sights& sights) {
    return xyz(sights.normals) * (1 / sights.lines);
}

// The thread owns a row.
KERNEL judge_patches(__grid_constant__ const Asking asking, Graph graph, const Sights* sights) {
    if (thread_index() >= asking.queries.rows || sights[thread_index()].lines == 0) return;
    const Sights all = sights[thread_index()];
    const f32 free[] = {all.free[0] / all.lines, all.free[1] / all.lines},
              steep[] = {all.steep[0] / all.lines, all.steep[1] / all.lines},
              flatness = length(mean_normal(all));
    const bool is_large = all.points >= LEAST_PATCH;
    const auto is_outside = [&](u32 side) {
        const f32 own = free[side], other = free[1 - side];
        const bool is_solid = other < SHUT && steep[side] > STEEP_ON_SOLID &&
                              own > FREE_ON_SOLID * flatness,
                   is_round = other == 0 && flatness < ROUND && own > ROUND,
                   is_floor = other > FREE_UNDER_FLOOR && steep[side] > STEEP_ON_FLOOR &&
                              steep[1 - side] < SHUT;
        return is_large && (is_solid || is_round || is_floor);
    };
    const f32 least = fminf(free[0], free[1]), most = fmaxf(free[0], free[1]);
    graph.verdicts[thread_index()] = LOOKED | SETTLED * (is_outside(0) || is_outside(1)) |
                                     TURNED * is_outside(1) | SEALED * (is_large && least < SHUT) |
                                     HIDDEN * (is_large && most < BARE) | SHEET * (least > BARE);
}

// Each tree has grown from one patch that has looked.
KERNEL weigh_seams(__grid_constant__ const Asking asking, Graph graph, const Sights* sights) {
    if (thread_index() >= asking.queries.rows || graph.edges[thread_index()] == NO_EDGE) return;
    const u32 row = Query(asking, thread_index()).row, own = graph.links[row];
    for (u32 place = 0; place < graph.k; ++place) {
        const u64 edge = u64(place) * asking.queries.rows + thread_index();
        const u32 link = graph.edges[edge], other = link == NO_EDGE ? own : graph.links[link / 2];
        if (other / 2 == own / 2) continue;
        const u32 a = graph.verdicts[own / 2], b = graph.verdicts[other / 2];
        const float3 means[] = {mean_normal(sights[own / 2]), mean_normal(sights[other / 2])};
        const f32 agreement = dot(means[0], means[1]);
        const float3 products = {agreement, dot(means[0], normal_at(asking, graph.normals, row)),
                                 dot(means[1], normal_at(asking, graph.normals, link / 2))};
        if (a & b & SHEET && least(abs(products)) > PARALLEL) {
            graph.edges[edge] = link / 2 * 2 + ((own ^ other ^ (agreement < 0)) & 1);
            graph.doubts[edge] = 0;
        } else if ((a ^ b) & HIDDEN) {
            graph.doubts[edge] += DOUBT_OF_HIDDEN;
        }
    }
}
