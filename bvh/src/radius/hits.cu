// The points within a ball. A thread owns a query. While it counts its hits it notes the first few,
// so only a query with many has to walk a second time.

// Distances to the nearest image, between wrapped points.
struct Metric {
    Real period[3];

    __device__ explicit Metric(const DeviceTree& tree)
        : period{Real(tree.period[0]), Real(tree.period[1]), Real(tree.period[2])} {}

    // Along an axis, to any of the points that lie from `nearest` to `farthest` away. Rounding
    // keeps order, so none of them is nearer.
    __device__ Real gap(u32 axis, Real nearest, Real farthest) const {
        return IS_PERIODIC ? fmin(nearest, period[axis] - farthest) : nearest;
    }

    __device__ Real between(Vector3 a, Vector3 b) const {
        const auto along = [&](u32 axis, Real apart) {
            return gap(axis, fabs(apart), fabs(apart));
        };
        return squared_length(along(0, a.x - b.x), along(1, a.y - b.y), along(2, a.z - b.z));
    }

    __device__ Real to_box(Vector3 from, const Child& child) const {
        const auto along = [&](u32 axis, Real at) {
            return gap(axis, gap_to(child, axis, at),
                       fmax(at - child.min[axis], child.max[axis] - at));
        };
        return squared_length(along(0, from.x), along(1, from.y), along(2, from.z));
    }
};

inline __device__ Vector3 centre_of(const Asking& asking, const Query& query) {
    return IS_PERIODIC ? wrapped(asking.tree, query.position) : query.position;
}

// With BY_INDEX, the walk takes the subtree of the lowest index first, and passes over those whose
// indices are all from `below` on.
template <class Hit, class IsEnough, bool BY_INDEX>
struct Ball {
    const DeviceTree& tree;
    Metric metric;
    Vector3 centre;
    Real farthest;
    u32 excluded;
    Hit hit;
    IsEnough is_enough;
    const u32* below;
    u32 hits = 0;
    bool has_enough = false;

    __device__ void settle(u32) {}

    __device__ Candidate bound() const {
        if constexpr (BY_INDEX) return candidate(Real(0), *below);
        return has_enough ? Candidate{} : candidate(farthest, NO_INDEX);
    }
    __device__ Candidate least_in(const Child& child) const {
        const Real nearest = metric.to_box(centre, child);
        if constexpr (BY_INDEX)
            return candidate(Real(nearest <= farthest ? 0 : infinity()), child.least_index);
        return candidate(nearest, 0);
    }

    __device__ void scan(u32 first, u32 count) {
        for (u32 next = 0; next < count; next += 4) {
            Packed points[4];
#pragma unroll
            for (u32 i = 0; i < 4; ++i)
                points[i] = load_constant(tree.packed + first + min(next + i, count - 1));
#pragma unroll
            for (u32 i = 0; i < 4; ++i) {
                const bool is_near = metric.between(centre, vector(points[i].position)) <= farthest;
                if (is_near && next + i < count && points[i].index != excluded)
                    hit(hits++, points[i].index);
            }
        }
        has_enough |= is_enough(hits);
    }
};

// Calls `hit(number, index)` for the query's neighbours until `is_enough(count)`, and counts them.
template <bool BY_INDEX = false, class Hit, class IsEnough>
__device__ u32 for_each_hit(const Asking& asking, const Query& query, Real farthest, Hit hit,
                            IsEnough is_enough, const u32* below = nullptr) {
    Ball<Hit, IsEnough, BY_INDEX> ball = {asking.tree,
                                          Metric(asking.tree),
                                          centre_of(asking, query),
                                          farthest,
                                          query.excluded,
                                          hit,
                                          is_enough,
                                          below};
    if (query.is_asked) walk_by_lane(asking.tree, query.member, ball);
    return ball.hits;
}

KERNEL __launch_bounds__(THREADS)
    flag_crowded(__grid_constant__ const Asking asking, f64 farthest, u32 most, u8* flags) {
    if (thread_index() >= asking.queries.rows) return;
    const Query query(asking, thread_index());
    const auto is_crowded = [&](u32 hits) { return hits > most; };
    flags[query.row] =
        is_crowded(for_each_hit(asking, query, farthest, [](u32, u32) {}, is_crowded));
}

// They come in fours, and those of a warp's lanes are interleaved.
inline __device__ uint4* own_notes(const Request& request) {
    return reinterpret_cast<uint4*>(request.notes +
                                    (thread_index() - lane_index()) * request.noted) +
           lane_index();
}

KERNEL __launch_bounds__(THREADS)
    count_hits(__grid_constant__ const Asking asking, Request request, u64 most_pairs) {
    if (thread_index() >= asking.queries.rows) return;
    const Query query(asking, thread_index());
    uint4 *notes = own_notes(request), latest = {};
    const auto note = [&](u32 number, u32 index) {
        latest = {index, latest.x, latest.y, latest.z};
        if (number % 4 == 3 && number < request.noted) notes[number / 4 * WARP] = latest;
    };
    u32 next_report = PAIRS_PER_REPORT;
    const auto are_too_many = [&](u32 hits) {
        if (hits >= request.cap) return true;
        if (hits < next_report) return false;
        next_report += PAIRS_PER_REPORT;
        return atomicAdd(request.starts + asking.queries.rows, u64(PAIRS_PER_REPORT)) > most_pairs;
    };
    const u32 hits = for_each_hit(asking, query, request.farthest, note, are_too_many);
    if (hits % 4 > 0 && hits < request.noted) notes[hits / 4 * WARP] = latest;
    request.starts[query.row] = min(hits, request.cap);
}

// Whether a query's notes are its list. One that has reached the cap may have lower indices.
inline __device__ bool is_noted(const Request& request, u32 len) {
    return len <= request.noted && len < request.cap;
}

// A list of n indices has room for 2n of 32 bits. The sort moves them from half to half, and must
// end in the second.
inline __device__ u32* half_of(const Listing& listing, u64 start, u32 len, u32 passes_left) {
    return reinterpret_cast<u32*>(listing.indices + start) + (passes_left % 2 ? 0 : len);
}

KERNEL __launch_bounds__(THREADS)
    gather_long_lists(__grid_constant__ const Asking asking, Request request, Listing listing) {
    if (thread_index() >= asking.queries.rows) return;
    const Query query(asking, thread_index());
    const u64 start = listing.offsets[query.row], len = listing.offsets[query.row + 1] - start;
    if (is_noted(request, len) || len == request.cap) return;
    u32* list = half_of(listing, start, len, listing.passes);
    const auto note = [&](u32 number, u32 index) { list[number] = index; };
    for_each_hit(asking, query, request.farthest, note, [](u32) { return false; });
}

// The list is a heap of the lowest indices so far, with the highest of them on top.
KERNEL __launch_bounds__(THREADS)
    gather_cut_lists(__grid_constant__ const Asking asking, Request request, Listing listing) {
    if (thread_index() >= asking.queries.rows) return;
    const Query query(asking, thread_index());
    const u64 start = listing.offsets[query.row];
    const u32 len = listing.offsets[query.row + 1] - start;
    if (len != request.cap) return;
    u32 *heap = half_of(listing, start, len, listing.passes), top = NO_INDEX;
    for (u32 at = 0; at < len; ++at) heap[at] = NO_INDEX;
    const auto replace_top = [&](u32, u32 index) {
        if (index >= top) return;
        u32 at = 0;
        for (u32 child = 1; child < len; at = child, child = 2 * at + 1) {
            child += child + 1 < len && heap[child + 1] > heap[child];
            if (heap[child] < index) break;
            heap[at] = heap[child];
        }
        heap[at] = index;
        top = heap[0];
    };
    for_each_hit<true>(
        asking, query, request.farthest, replace_top, [](u32) { return false; }, &top);
}
