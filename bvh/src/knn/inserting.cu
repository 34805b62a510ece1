// Short lists, which take candidates one at a time.

struct Inserting : LaneSearch, Solitary {
    using LaneSearch::LaneSearch;

    __device__ void insert(Candidate found) {
#pragma unroll
        for (u32 i = PLACES - 1; i > 0; --i)
            places[i] = is_less(found, places[i - 1]) ? places[i - 1] : lesser(found, places[i]);
        places[0] = lesser(found, places[0]);
    }

    // Inserting is costly and lanes want it for different points. So each first notes which of its
    // points may count, and then they all insert their n-th at once.
    __device__ void scan(u32 first, u32 count) {
        u32 hopeful = 0;
        const Packed* points = tree.packed + first;
#pragma unroll 1
        for (u32 next = 0; next < count; next += SCAN_WIDTH, points += SCAN_WIDTH) {
            u32 bits = 0;
#pragma unroll
            for (u32 i = 0; i < SCAN_WIDTH; ++i) {
                const Vector3 point = vector(load_constant(points + i).position);
                if (squared_distance(query.position, point) <= distance_of(bound())) bits |= 1 << i;
            }
            hopeful |= bits << next;
        }
        // The last read may have gone past the leaf.
        hopeful &= (1 << count) - 1;
        for (; hopeful != 0; hopeful &= hopeful - 1) {
            const Candidate found = candidate_at(first + __ffs(hopeful) - 1);
            if (index_of(found) != query.excluded) insert(found);
        }
    }
};

KERNEL __launch_bounds__(THREADS)
    find_nearest(__grid_constant__ const Asking asking, Request request) {
    if (thread_index() >= asking.queries.rows) return;
    const Query query(asking, thread_index());
    Inserting search(asking.tree, query, request);
    if (query.is_asked) walk_by_lane<true>(asking.tree, query.member, search, hard_of(request));
    finish(asking, search, request);
}
