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
    if (own.points < LEAST_PATCH || lot * own.points > LINES) return;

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

// The thread owns a row.
KERNEL judge_patches(__grid_constant__ const Asking asking, Graph graph, const Sights* sights) {
    if (thread_index() >= asking.queries.rows) return;
    const Sights own = sights[thread_index()];
    const auto is_shut = [&](f32 count) { return count < SHUT * own.lines; };
    const auto is_outside = [&](u32 side) {
        const bool is_bare = own.free[side] > FREE_ON_FLAT * length(xyz(own.normals));
        return (own.steep[side] > OPEN_ON_SOLID * own.lines && is_bare &&
                is_shut(own.free[1 - side])) ||
               (own.steep[side] > OPEN_ON_FLOOR * own.lines && is_shut(own.steep[1 - side]));
    };
    graph.verdicts[thread_index()] = SETTLED * (is_outside(0) || is_outside(1)) |
                                     TURNED * is_outside(1) |
                                     SEALED * (is_shut(own.free[0]) || is_shut(own.free[1]));
}
