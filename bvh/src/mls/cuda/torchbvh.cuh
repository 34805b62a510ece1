// torchbvh's fit: a 4 x 4 system with a ridge. Its own basis has the offsets' negatives, which
// changes only the slopes' sign.

// Over the basis: 1, and the three parts of an offset.
using Vector = Array<f64, 4>;

inline __device__ Vector basis(double3 offset) { return {1, offset.x, offset.y, offset.z}; }
inline __device__ double3 without_first(const Vector& v) { return {v[1], v[2], v[3]}; }
inline __device__ bool is_hit(double3 offset) { return dot(offset, offset) <= HIT; }

inline __device__ f64 dot(const Vector& a, const Vector& b) {
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3];
}

// The system, factored as L D L^T.
struct Fit {
    const Neighbors neighbors;
    f64 inverse_bandwidth;
    // If there are any, the rest is unused.
    u32 hits = 0;
    f64 lower[4][4], inverse_pivots[4];

    __device__ explicit Fit(const Neighbors& neighbors) : neighbors(neighbors) {
        inverse_bandwidth = 1 / dot(neighbors.middle(), neighbors.middle());
        f64 matrix[4][4] = {};
        for (u32 n = 0; n < neighbors.count(); ++n) {
            const double3 offset = neighbors.offset(n);
            const Vector b = basis(offset);
            const f64 w = weight_of(offset, inverse_bandwidth);
            hits += is_hit(offset);
#pragma unroll
            for (u32 i = 0; i < 16; ++i) matrix[i / 4][i % 4] += w * b[i / 4] * b[i % 4];
        }
#pragma unroll
        for (u32 i = 0; i < 4; ++i) {
#pragma unroll
            for (u32 j = 0; j <= i; ++j) {
                // L times D goes above the diagonal.
                f64 rest = matrix[i][j];
#pragma unroll
                for (u32 m = 0; m < j; ++m) rest -= lower[m][i] * lower[j][m];
                if (j < i) {
                    lower[j][i] = rest, lower[i][j] = rest * inverse_pivots[j];
                } else {
                    inverse_pivots[i] = 1 / (fmax(rest, LEAST_PIVOT * matrix[i][i]) + RIDGE);
                }
            }
        }
    }

    __device__ Vector solve(Vector x) const {
#pragma unroll
        for (u32 i = 0; i < 4; ++i) {
#pragma unroll
            for (u32 j = 0; j < i; ++j) x[i] -= lower[i][j] * x[j];
        }
#pragma unroll
        for (i32 i = 3; i >= 0; --i) {
            x[i] *= inverse_pivots[i];
#pragma unroll
            for (u32 j = i + 1; j < 4; ++j) x[i] -= lower[j][i] * x[j];
        }
        return x;
    }

    // What a neighbour's feature counts for in each coefficient.
    __device__ Vector coefficients(double3 offset) const {
        const f64 w = weight_of(offset, inverse_bandwidth);
        return solve({w, w * offset.x, w * offset.y, w * offset.z});
    }

    __device__ Influence influence(u32 n) const {
        const double3 offset = neighbors.offset(n);
        if (hits > 0) return {is_hit(offset) ? 1.0 / hits : 0};
        const Vector found = coefficients(offset);
        return {found[0], without_first(found)};
    }

    template <class Upstream>
    __device__ double3 backward(Upstream upstream) const {
        if (hits > 0) return {};
        const auto solved = [&](u32 n) {
            const auto [value, slope] = upstream(n);
            return solve({value, slope.x, slope.y, slope.z});
        };

        // The negative of the gradient for the matrix, made symmetric and so doubled.
        Array<Vector, 4> strain = {};
        for (u32 n = 0; n < neighbors.count(); ++n) {
            const Vector u = coefficients(neighbors.offset(n)), v = solved(n);
#pragma unroll
            for (u32 i = 0; i < 4; ++i) {
#pragma unroll
                for (u32 j = 0; j <= i; ++j)
                    strain[j][i] = strain[i][j] += u[i] * v[j] + v[i] * u[j];
            }
        }

        double3 for_offsets = {};
        f64 for_bandwidth = 0;
        for (u32 n = 0; n < neighbors.count(); ++n) {
            const double3 offset = neighbors.offset(n);
            const Vector b = basis(offset), v = solved(n);
            const Vector strained = {dot(strain[0], b), dot(strain[1], b), dot(strain[2], b),
                                     dot(strain[3], b)};
            const f64 w = weight_of(offset, inverse_bandwidth);
            const f64 for_exponent = w * (dot(b, v) - dot(b, strained) / 2) * inverse_bandwidth;
            for_bandwidth += for_exponent * dot(offset, offset) * inverse_bandwidth / 2;
            for_offsets = for_offsets + (without_first(v) - without_first(strained)) * w -
                          offset * for_exponent;
        }
        return (for_offsets + neighbors.middle() * (2 * for_bandwidth)) * -1.0;
    }
};
