// Orienting normals along a minimum spanning forest of the k-NN graph, in Boruvka's rounds: each
// tree takes the best edge that leaves it, and hooks itself to the tree there. A thread owns a
// point.
//
// A link is a row, doubled, and 1 more if the two normals are opposed. So `next ^ (link & 1)` goes
// on from one link by the next. An edge's rank is its doubt and then its number, so no two are
// equal, and the only circles are of two trees that have taken one edge.
//
// The rounds run four times. Sure edges give patches, which then look at the sky. Next all else
// joins the patches that have looked, and the seams between those are weighed by what they saw.
// Then fair edges join more, and those trees look again. Last, all joins the trees whose side is
// settled. A tree that is *kept* takes no edge, so two such never join.

constexpr u64 NO_RANK = ~0ull;

// Normals agree if one, mirrored along their edge, becomes the other. That holds around a curve and
// across a sharp edge. Where the normals as they are say otherwise, the edge is *contested*. In a
// noisy cloud they are believed as they are, as a last resort. In a clean one the edge crosses a
// thin wall or gap, or goes down a step. Only points at a step's rim reach across that, and further
// than those around them do. Such an edge is left out, unless it spans a wedge.
//
// Toward a knife's edge, or where two objects touch, two faces blend into one, with parallel
// normals all the way. The variation is high there, and adds to the doubt, so that the forest goes
// around or across. A long edge could jump that zone, so the variation of all nearer neighbours
// counts.
struct Around {
    // How far the point's farthest neighbour is, and theirs on average.
    f32 reach, usual_reach;
    bool is_clean;
};

// Of an edge's two ends.
struct Ends {
    float3 own, other, between;
    f32 most_variation;
    bool has_rim;
};

struct Verdict {
    u32 doubt;
    f32 length;
    bool is_opposed, is_left_out = false;

    __device__ Verdict(const Ends& ends, const Around& around) {
        const float3 way = direction_of(ends.between);
        length = dot(way, ends.between);
        const f32 own = dot(way, ends.own), other = dot(way, ends.other),
                  agreement = dot(ends.own, ends.other), mirrored = agreement - 2 * own * other;
        const bool is_contested = (agreement < 0) != (mirrored < 0),
                   is_wedge = fabsf(agreement) < WEDGE_AS_IS && fabsf(mirrored) > WEDGE_MIRRORED,
                   is_across = !ends.has_rim && length >= SHORTEST_ACROSS * around.reach &&
                               length < LONGEST_ACROSS * around.usual_reach &&
                               fminf(fabsf(own), fabsf(other)) > STEEP_ACROSS &&
                               fabsf(mirrored) > MIRRORED_ACROSS;
        const f32 varied = DOUBT_OF_VARIATION * ends.most_variation;
        f32 trust = fabsf(mirrored) - varied;
        if (!around.is_clean) {
            trust = (is_contested ? -fabsf(mirrored) : fminf(fabsf(mirrored), fabsf(agreement))) -
                    varied;
        } else if (is_contested) {
            trust = is_across ? TRUST_ACROSS : trust - 2 * (1 - length / around.reach);
            is_left_out = !is_across && !is_wedge;
        }
        doubt = fminf(fmaxf(1 - trust, 0), 2) * (1 << (64 - EDGE_BITS - 2));
        is_opposed = (around.is_clean ? mirrored : agreement) < 0;
    }
};

// A reach is negative at a rim, where the neighbours lie to one side.
KERNEL measure_reaches(__grid_constant__ const Asking asking, Graph graph, f32* reaches) {
    if (thread_index() >= asking.queries.rows) return;
    const Query query(asking, thread_index());
    float3 farthest = {}, sum = {};
    u32 count = 0;
#pragma unroll 4
    for (u32 place = 0; place < graph.k; ++place) {
        const u32 row = graph.edges[u64(place) * asking.queries.rows + thread_index()];
        if (row != NO_EDGE)
            farthest = offset_to(asking, query.position, row), sum = sum + farthest, ++count;
    }
    const f32 reach = length_of(farthest),
              aside = length_of(cross(sum, normal_at(asking, graph.normals, query.row)));
    reaches[query.row] = aside > RIM * reach * count ? -reach : reach;
}

KERNEL weigh_edges(__grid_constant__ const Asking asking, Graph graph, const f32* variation,
                   const f32* reaches, f32* spans) {
    if (thread_index() >= asking.queries.rows) return;
    const Query query(asking, thread_index());
    const float3 own = normal_at(asking, graph.normals, query.row);
    const f32 own_reach = reaches[query.row];
    graph.links[query.row] = 2 * query.row, graph.best[query.row] = NO_RANK;
    Around around = {fabsf(own_reach)};
    u32 count = 0;
#pragma unroll 4
    for (u32 place = 0; place < graph.k; ++place) {
        const u32 row = graph.edges[u64(place) * asking.queries.rows + thread_index()];
        if (row == NO_EDGE) continue;
        around.usual_reach += fabsf(reaches[row]), ++count;
        around.is_clean = around.is_clean || variation[row] < CLEAN;
    }
    around.usual_reach /= count;
    f32 span = 0, most_variation = variation[query.row];
#pragma unroll 4
    for (u32 place = 0; place < graph.k; ++place) {
        const u64 edge = u64(place) * asking.queries.rows + thread_index();
        const u32 row = graph.edges[edge];
        if (row == NO_EDGE) continue;
        most_variation = fmaxf(most_variation, variation[row]);
        const Ends ends = {own, normal_at(asking, graph.normals, row),
                           offset_to(asking, query.position, row), most_variation,
                           fminf(own_reach, reaches[row]) < 0};
        const Verdict verdict(ends, around);
        graph.edges[edge] = verdict.is_left_out ? NO_EDGE : 2 * row + verdict.is_opposed;
        graph.doubts[edge] = verdict.doubt, span += verdict.length;
    }
    // A stray stands for no more area than its neighbours do.
    spans[query.row] = fminf(span / count, around.usual_reach);
}

inline __device__ bool is_kept(const Graph& graph, u32 root) {
    return graph.verdicts[root] & graph.kept;
}

inline __device__ void offer(u64& best, u64 rank) {
    if (rank < best) atomicMin(&best, rank);
}

KERNEL offer_edges(__grid_constant__ const Asking asking, Graph graph, u32 round, u32 limit) {
    if (thread_index() >= asking.queries.rows || (round > 0 && !graph.is_open[round - 1])) return;
    // The first place says so once all of a point's edges lie within its tree.
    if (graph.edges[thread_index()] == NO_EDGE) return;
    const u32 root = graph.links[Query(asking, thread_index()).row] / 2;
    u64 best = NO_RANK;
    bool is_done = true;
#pragma unroll 4
    for (u32 place = 0; place < graph.k; ++place) {
        const u64 edge = u64(place) * asking.queries.rows + thread_index();
        const u32 link = graph.edges[edge],
                  other = link == NO_EDGE ? root : graph.links[link / 2] / 2;
        if (other == root) continue;
        is_done = false;
        if (graph.doubts[edge] >= limit || (is_kept(graph, root) && is_kept(graph, other)))
            continue;
        const u64 rank = u64(graph.doubts[edge]) << EDGE_BITS | edge;
        offer(graph.best[other], rank);
        best = min(best, rank);
    }
    if (is_done) graph.edges[thread_index()] = NO_EDGE;
    if (best == NO_RANK) return;
    offer(graph.best[root], best);
    if (!graph.is_open[round]) graph.is_open[round] = 1;
}

KERNEL hook_trees(__grid_constant__ const Asking asking, Graph graph, u32 round) {
    const u64 root = thread_index();
    if (root >= asking.queries.rows || !graph.is_open[round] || graph.links[root] / 2 != root)
        return;
    const u64 rank = graph.best[root], edge = rank % (1ull << EDGE_BITS);
    graph.hooks[root] = 2 * root;
    if (rank == NO_RANK || is_kept(graph, root)) return;
    const u32 link = graph.edges[edge];
    const u32 from = graph.links[Query(asking, edge % asking.queries.rows).row],
              to = graph.links[link / 2];
    const u32 other = from / 2 == root ? to / 2 : from / 2;
    if (graph.best[other] != rank || other < root || is_kept(graph, other))
        graph.hooks[root] = 2 * other + ((from ^ to ^ link) & 1);
}

// An old root shortens its hook as it goes. Whatever a race leaves there still leads to the new
// one.
KERNEL flatten_trees(__grid_constant__ const Asking asking, Graph graph, u32 round) {
    const u64 row = thread_index();
    if (row >= asking.queries.rows || !graph.is_open[round]) return;
    u32 link = graph.links[row];
    const bool was_root = link / 2 == row;
    for (u32 next; (next = load_shared_by_blocks(graph.hooks + link / 2)) / 2 != link / 2;) {
        link = next ^ (link & 1);
        if (was_root) store_shared_by_blocks(graph.hooks + row, link);
    }
    graph.links[row] = link;
    if (was_root) graph.best[row] = NO_RANK;
}

// The hooks are now the links of a Forest of the trees' roots.
KERNEL join_trees(__grid_constant__ const Asking asking, Graph graph) {
    if (thread_index() >= asking.queries.rows || graph.edges[thread_index()] == NO_EDGE) return;
    const u32 root = graph.links[Query(asking, thread_index()).row] / 2;
    for (u32 place = 0, last = root; place < graph.k; ++place) {
        const u32 link = graph.edges[u64(place) * asking.queries.rows + thread_index()],
                  other = link == NO_EDGE ? root : graph.links[link / 2] / 2;
        if (other != root && other != last) Forest{graph.hooks}.join(root, last = other);
    }
}

// The thread owns a row.
KERNEL link_to_parts(__grid_constant__ const Asking asking, Graph graph) {
    const u64 row = thread_index();
    if (row < asking.queries.rows)
        graph.links[row] = 2 * Forest{graph.hooks}.root(graph.links[row] / 2);
}
