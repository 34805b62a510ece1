// Settling a patch's side by what it sees, as sky.rs says. A thread owns a point.

// The first time, when no tree is kept, it also notes the patches.
KERNEL count_patches(__grid_constant__ const Asking asking, Graph graph, Sights* sights) {
    const bool exists = thread_index() < asking.queries.rows;
    const u32 row = Query(asking, thread_index()).row, root = graph.links[row] / 2;
    if (exists && !graph.kept) graph.patches[row] = root;
    add_to(&sights[root].points, {1.0f}, exists);
}

// Few points look, so each has a thread for each side, and a third for its scanner. That shortens
// the wait for them.
KERNEL look_around(__grid_constant__ const Asking asking, Graph graph, const f32* spans,
                   Sights* sights) {
    const u32 task = blockIdx.x % 3;
    const u64 turn = u64(blockIdx.x / 3) * THREADS + threadIdx.x;
    if (turn >= asking.queries.rows) return;
    const Query query(asking, turn);
    const Scanner& scanner = graph.scanners[query.member];
    const bool is_flat = asking.queries.dimensions == 2;
    if (task == 2 && scanner.certainty != LIKELY) return;
    const u32 link = graph.links[query.row];
    Sights& own = sights[link / 2];
    const auto [lot, around, height] = lots_of(query.position);
    if (own.points < LEAST_TO_LOOK || lot * own.points > LINES || is_kept(graph, link / 2)) return;

    const f32 z = is_flat ? 0 : 2 * height - 1, across = sqrtf(1 - z * z);
    const float3 aside = {cospif(2 * around) * across, sinpif(2 * around) * across, z},
                 normal = normal_at(asking, graph.normals, query.row),
                 front = normal * (link % 2 ? -1.0f : 1.0f),
                 way = task == 2 ? way_to(scanner, query.position)
                                 : (normal + aside * SCATTER) * (task == link % 2 ? 1.0f : -1.0f),
                 direction = direction_of(way);
    if (task == 0) {
        atomicAdd(&own.lines, 1);
        for (u32 i = 0; i < 3; ++i) atomicAdd(&own.normals[i], array(front)[i]);
    }
    if (!sees(asking, spans, query, normal, way, 0, task == 2 ? OF_THE_WAY : unbounded())) return;
    const f32 rise = dot(direction, front);
    if (task == 2) {
        if (fabsf(rise) > LEAST_RISE) atomicAdd(&own.scanned[rise < 0], 1);
    } else {
        atomicAdd(&own.free[task], 1);
        if ((is_flat ? direction.y : direction.z) > STEEP) atomicAdd(&own.steep[task], 1);
    }
}

inline __device__ float3 mean_normal(const Sights& sights) {
    return xyz(sights.normals) * (1 / sights.lines);
}

// The thread owns a row.
KERNEL judge_patches(__grid_constant__ const Asking asking, Graph graph, const Sights* sights,
                     u32 bits) {
    if (thread_index() >= asking.queries.rows || sights[thread_index()].lines == 0) return;
    const Sights all = sights[thread_index()];
    const f32 free[] = {all.free[0] / all.lines, all.free[1] / all.lines},
              steep[] = {all.steep[0] / all.lines, all.steep[1] / all.lines},
              flatness = length(mean_normal(all));
    const bool is_large = all.points >= LEAST_PATCH,
               has_scanner =
                   graph.scanners[member_holding(asking.members, thread_index())].certainty;
    const auto is_outside = [&](u32 side) {
        const f32 own = free[side], other = free[1 - side];
        const bool is_solid = other < SHUT && steep[side] > STEEP_ON_SOLID &&
                              own > FREE_ON_SOLID * flatness,
                   is_round = flatness < ROUND && other <= FREE_IN_ROUND && own > FREE_ON_ROUND,
                   is_floor =
                       steep[side] > (other > FREE_UNDER_FLOOR ? STEEP_ON_FLOOR : STEEP_ON_ROOF) &&
                       steep[1 - side] < SHUT;
        const f32 lead = (all.scanned[side] - all.scanned[1 - side]) / all.lines;
        return fabsf(lead) > SCANNED
                   ? lead > 0
                   : is_large && (is_solid || is_round || (is_floor && !has_scanner));
    };
    const f32 least = fminf(free[0], free[1]), most = fmaxf(free[0], free[1]);
    graph.verdicts[thread_index()] |=
        bits & (LOOKED | SETTLED * (is_outside(0) || is_outside(1)) | TURNED * is_outside(1) |
                SEALED * (is_large && least < SHUT) | HIDDEN * (is_large && most < BARE) |
                SHEET * (least > BARE) | LARGE * is_large);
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
