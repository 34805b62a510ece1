// The end of a search for normals. A thread has its point's nearest in registers, and finds the
// axes of their covariance by Jacobi's rotations, which need no case for equal variances.

inline __device__ Candidate first_bound(const Request&) {
    return candidate(Real(infinity()), NO_INDEX);
}

// A point's own neighbours are never hard to find.
inline __device__ Hard hard_of(const Request&) { return {}; }

struct Spread {
    // The variance along each axis, and the coupling of the other two.
    f32 variances[3], couplings[3];
    float3 axes[3] = {{1, 0, 0}, {0, 1, 0}, {0, 0, 1}};

    // Turns the axes P and Q so that they are no longer coupled.
    template <u32 P, u32 Q>
    __device__ void rotate() {
        f32& coupling = couplings[3 - P - Q];
        if (coupling == 0) return;
        const f32 ratio = (variances[Q] - variances[P]) / (2 * coupling);
        const f32 tangent = copysignf(1 / (fabsf(ratio) + sqrtf(ratio * ratio + 1)), ratio);
        const f32 cosine = rsqrtf(tangent * tangent + 1), sine = tangent * cosine;
        variances[P] -= tangent * coupling, variances[Q] += tangent * coupling, coupling = 0;
        const f32 with_p = couplings[Q], with_q = couplings[P];
        couplings[Q] = cosine * with_p - sine * with_q,
        couplings[P] = sine * with_p + cosine * with_q;
        const float3 p = axes[P], q = axes[Q];
        axes[P] = p * cosine - q * sine, axes[Q] = p * sine + q * cosine;
    }
};

// Calls `visit(place in the list, row)`, with NO_EDGE where a small member leaves a place empty.
template <class Search, class Visit>
__device__ void for_each_neighbor(const Asking& asking, const Search& search, u32 k, Visit visit) {
    constexpr u32 LEN = sizeof(search.places) / sizeof(Candidate);
    const u32 first = first_row(asking.members, search.query.member);
#pragma unroll
    for (u32 i = 0; i < LEN; ++i) {
        const u32 index = index_of(search.places[i]);
        if (i + k >= LEN) visit(i + k - LEN, index == NO_INDEX ? NO_EDGE : first + index);
    }
}

// Whether a neighbour's squared distance has neither overflowed nor vanished.
inline __device__ bool is_ranked(Vector3 own, Vector3 other) {
    const Real x = other.x - own.x, y = other.y - own.y, z = other.z - own.z,
               square = x * x + y * y + z * z;
    constexpr Real LEAST = sizeof(Real) == 4 ? 0x1p-126 : 0x1p-1022;
    return (square >= LEAST && isfinite(square)) || (x == 0 && y == 0 && z == 0);
}

// Offsets are taken from the point itself, and in units of its farthest neighbour's.
template <class Search>
__device__ Spread spread_of(const Asking& asking, const Search& search, u32 k, u32 farthest) {
    const f32 scale =
        1 / fmaxf(most(abs(offset_to(asking, search.query.position, farthest))), 1e-37f);
    float3 sum = {}, squares = {}, products = {};
    f32 count = 0;
    for_each_neighbor(asking, search, k, [&](u32, u32 row) {
        if (row == NO_EDGE) return;
        const float3 offset = offset_to(asking, search.query.position, row) * scale;
        sum = sum + offset, squares = squares + offset * offset,
        products = products + mixed(offset, offset);
        ++count;
    });
    const float3 mean = sum * (1 / fmaxf(count, 1));
    squares = squares - sum * mean, products = products - mixed(sum, mean);
    return {{squares.x, squares.y, squares.z}, {products.x, products.y, products.z}};
}

template <class Search>
__device__ void finish(const Asking& asking, const Search& search, const Request& request) {
    const Query& query = search.query;
    if (request.neighbors) {
        for_each_neighbor(asking, search, request.k, [&](u32 place, u32 row) {
            request.neighbors[u64(place) * asking.queries.rows + thread_index()] = row;
        });
    }
    u32 farthest = query.row;
    for_each_neighbor(asking, search, request.k,
                      [&](u32, u32 row) { farthest = row == NO_EDGE ? farthest : row; });
    Spread spread = spread_of(asking, search, request.k, farthest);
#pragma unroll 1
    for (u32 sweep = 0; sweep < SWEEPS; ++sweep)
        spread.rotate<0, 1>(), spread.rotate<0, 2>(), spread.rotate<1, 2>();

    float3 normal = spread.axes[0];
    f32 smallest = infinity(), total = 0;
#pragma unroll
    for (u32 axis = 0; axis < 3; ++axis) {
        const f32 variance = fmaxf(spread.variances[axis], 0);
        if (axis < asking.queries.dimensions && variance <= smallest)
            smallest = variance, normal = spread.axes[axis];
        total += variance;
    }
    normal = direction_of(normal);
    const f32 largest = most(abs(normal));
    bool is_turned = (fabsf(normal.x) == largest   ? normal.x
                      : fabsf(normal.y) == largest ? normal.y
                                                   : normal.z) < 0;
    if (request.has_viewpoint) {
        const auto& place = request.viewpoint;
        const Vector3 own = query.position;
        const f64 along = normal.x * (place[0] - own.x) + normal.y * (place[1] - own.y) +
                          normal.z * (place[2] - own.z);
        is_turned = along == 0 ? is_turned : along < 0;
    }
    store_normal(asking, request.normals, query.row, normal * (is_turned ? -1.0f : 1.0f));
    const bool is_right =
        is_ranked(point_at(asking.queries, query.row), point_at(asking.queries, farthest));
    request.variation[query.row] = !is_right ? nanf("") : total > 0 ? smallest / total : 0;
    if (!is_right) raise(request.alarm);
}
