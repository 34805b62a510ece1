// What a fit is made from, and what it gives. Each kind of fit is a `Fit` with these members:
//
//     Fit(const Neighbors&)
//     Influence influence(u32 n)    what neighbour n's feature counts for in each result
//     double3 backward(upstream)    a loss's gradient for the query, where `upstream(n)` is that
//                                   for neighbour n's influence

struct Influence {
    f64 value;
    double3 slope;
};

// One query's neighbours, the nearest first.
struct Neighbors {
    const Fits& fits;
    const u32* rows;
    Vector3 query;

    __device__ Neighbors(const Fits& fits, u64 index)
        : fits(fits), rows(fits.rows + index * fits.k), query(point_at(fits.queries, index)) {}

    __device__ u32 count() const { return fits.k; }

    // From the query to neighbour n.
    __device__ double3 offset(u32 n) const {
        const Vector3 to = point_at(fits.points, fits.heads == 1 ? rows[n] : rows[n] / fits.heads);
        return {f64(to.x) - query.x, f64(to.y) - query.y, f64(to.z) - query.z};
    }

    // The offset whose squared length is the bandwidth.
    __device__ double3 middle() const { return offset((fits.k - 1) / 2); }
};

// Only the solve needs f64: a weight that is off by a rounding is still a valid weight.
inline __device__ f64 weight_of(double3 offset, f64 inverse_bandwidth) {
    return expf(-0.5 * dot(offset, offset) * inverse_bandwidth);
}
