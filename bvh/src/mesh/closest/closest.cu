// The nearest point of a mesh.

// Among faces that are equally near it takes the first in the tree, so it is the same whoever
// looks.
struct Closest : Nearest {
    __device__ void scan(u32 first, u32 count) {
        for (u32 at = first; at < first + count; ++at) {
            const f32 squared = contact_with<false>(mesh.facets + at, query).squared;
            if (squared < bound || (squared == bound && at < place)) bound = squared, place = at;
        }
    }
};

__device__ void store(const Probing& probing, const Probe& probe, u32 place, const Found& found) {
    const bool is_found = place != NO_FACE;
    const Facet* facet = probing.mesh.facets + (is_found ? place : 0);
    const Contact contact =
        is_found ? contact_with<true>(facet, probe.point) : Contact{unbounded()};
    found.distances[probe.row] = sqrtf(contact.squared);
    found.faces[probe.row] = is_found ? i64(facet->index) : -1;
    store_row(found.barycentric, probe.row,
              {is_found ? fmaxf(1 - contact.u - contact.v, 0) : 0, contact.u, contact.v});
    store_row(found.points, probe.row, contact.point);
}

// A thread owns a query. For one that it hands over, it stores the best so far.
KERNEL __launch_bounds__(THREADS, 8)
    find_closest(__grid_constant__ const Probing probing, __grid_constant__ const Hard hard,
                 __grid_constant__ const Found found) {
    if (thread_index() >= probing.rows) return;
    const Probe probe(probing);
    Closest closest = {{{}, probing.mesh, probe.point}};
    if (probe.is_good) descend<true>(probing.mesh, probe.root, probe.root, closest, hard);
    store(probing, probe, closest.place, found);
}

// A block owns a hard query. Each thread takes the part to which the bits of its number lead.
KERNEL __launch_bounds__(HARD_THREADS)
    find_hard(__grid_constant__ const Probing probing, __grid_constant__ const Hard hard,
              __grid_constant__ const Found found) {
    __shared__ u64 best;
    const DeviceMesh& mesh = probing.mesh;
    for (u32 at = blockIdx.x; at < count_of(hard); at += gridDim.x) {
        const Probe probe(probing, hard.turns[at]);
        if (threadIdx.x == 0) best = ~0ull;
        __syncthreads();
        u32 part = probe.root;
        for (u32 bit = HARD_THREADS / 2; bit > 0 && !(mesh.bounds[part].link & LEAF); bit /= 2)
            part = 2 * mesh.bounds[part].link + bool(threadIdx.x & bit);
        const f32 known = found.distances[probe.row];
        Closest closest = {
            {{}, mesh, probe.point, fminf(known * known * (1 + SLACK) + 1e-37f, F32_MAX)}};
        descend<true>(mesh, probe.root, part, closest);
        atomicMin(&best, u64(__float_as_uint(closest.bound)) << 32 | closest.place);
        __syncthreads();
        if (threadIdx.x == 0 && u32(best) != NO_FACE) store(probing, probe, u32(best), found);
    }
}
