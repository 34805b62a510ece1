// Answers again the few queries whose lists hold a square that has overflowed or vanished; see
// `extremes.rs`. A thread owns a query, and keeps its list in the result itself.

enum class Zone { VANISHED, NORMAL, OVERFLOWED };

inline __device__ Zone zone_of(Real squared) {
    return squared < LEAST_NORMAL ? Zone::VANISHED
           : isfinite(squared)    ? Zone::NORMAL
                                  : Zone::OVERFLOWED;
}

// Some of a query's places.
struct List {
    i64* indices;
    Real* distances;
    u32 len;

    __device__ Candidate at(u32 place) const {
        return candidate(distances[place], u32(indices[place]));
    }

    __device__ void set(u32 place, Candidate found) {
        indices[place] = stored_index(found), distances[place] = distance_of(found);
    }

    __device__ void fill(Real distance) {
        for (u32 place = 0; place < len; ++place) set(place, candidate(distance, NO_INDEX));
    }
};

// The search for the points of one zone.
struct Pass {
    const DeviceTree& tree;
    const Query& query;
    List& list;
    Zone zone;
    // What coordinates are scaled by, and then their differences.
    Real before, after;

    __device__ Real gap(Real from, Real to) const { return (to * before - from * before) * after; }

    __device__ Candidate bound() const { return list.at(list.len - 1); }

    __device__ Candidate least_in(const Child& child) const {
        const auto along = [&](u32 axis, Real at) {
            return most_or_zero(gap(at, child.min[axis]), gap(child.max[axis], at));
        };
        const Vector3 at = query.position;
        return candidate(squared_length(along(0, at.x), along(1, at.y), along(2, at.z)),
                         child.least_index);
    }

    __device__ void scan(u32 first, u32 count) {
        for (u32 i = first; i < first + count; ++i) {
            const Packed point = tree.packed[i];
            const Vector3 from = query.position, to = vector(point.position);
            const Candidate found =
                candidate(squared_length(gap(from.x, to.x), gap(from.y, to.y), gap(from.z, to.z)),
                          point.index);
            if (zone_of(squared_distance(from, to)) != zone || point.index == query.excluded ||
                !(found < bound()))
                continue;
            u32 place = list.len - 1;
            for (; place > 0 && found < list.at(place - 1); --place)
                list.set(place, list.at(place - 1));
            list.set(place, found);
        }
    }
};

// Points at the query's very place have a square of 0 too, and are in the right order.
__device__ bool is_in_doubt(const List& list, const Points& points, const Query& query) {
    const u32 first = first_row(points.members, query.member);
    for (u32 place = 0; place < list.len && list.distances[place] < LEAST_NORMAL; ++place) {
        const Vector3 a = query.position, b = point_at(points, first + list.indices[place]);
        if (a.x != b.x || a.y != b.y || a.z != b.z) return true;
    }
    for (u32 place = list.len; place-- > 0 && isinf(list.distances[place]);) {
        if (list.indices[place] >= 0) return true;
    }
    return false;
}

// `asking` has the queries in their own order.
KERNEL __launch_bounds__(THREADS)
    mend_extremes(__grid_constant__ const Asking asking, Points points, Request request) {
    const u64 row = thread_index();
    if (row >= asking.queries.rows) return;
    List list = {request.indices + row * request.k, request.squared_distances + row * request.k,
                 request.k};
    if (list.distances[0] >= LEAST_NORMAL && isfinite(list.distances[list.len - 1])) return;
    Query query(asking, row);
    if (!query.is_asked || !is_in_doubt(list, points, query)) return;
    if (asking.exclude_self) query.excluded = row - first_row(points.members, query.member);

#pragma unroll 1
    for (u32 number = 0; number < 3 && list.len > 0; ++number) {
        const Zone zone = Zone(number);
        Pass pass = {asking.tree,
                     query,
                     list,
                     zone,
                     zone == Zone::OVERFLOWED ? 1 / SCALE : 1,
                     zone == Zone::VANISHED ? SCALE : 1};
        const Real scale = pass.before * pass.after;
        const Real most = zone == Zone::VANISHED ? 2 * LEAST_NORMAL
                          : zone == Zone::NORMAL ? LARGEST
                                                 : infinity();
        list.fill(fmin(Real(request.farthest), most) * scale * scale);

        Stack stack;
        Walk<Pass> walk = {asking.tree, pass, stack, u32(asking.tree.roots[query.member].link)};
        go_alone(walk, walk.root, pass);
        for (; list.len > 0 && *list.indices >= 0; --list.len, ++list.indices, ++list.distances)
            *list.distances = *list.distances / scale / scale;
    }
    list.fill(infinity());
}
