// Each query's 4 x 4 system, in f64, and its derivative. A thread owns a query, except that a
// thread owns a neighbour in `pull_neighbors`.

// Over the basis (1, dx, dy, dz).
using Vector = Array<f64, 4>;

__device__ f64 dot(const Vector& a, const Vector& b) {
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3];
}

__device__ f64 squared_length(const Vector& basis) {
    return basis[1] * basis[1] + basis[2] * basis[2] + basis[3] * basis[3];
}

// The system, factored as L D L^T.
struct Fit {
    const Fits& fits;
    float3 query;
    const u32* rows;
    f64 bandwidth, inverse_bandwidth;
    // A neighbour this close is a hit. If there are any, the rest of the fit is unused.
    f64 hit;
    u32 hits = 0;
    f64 lower[4][4], inverse_pivots[4];

    __device__ Fit(const Fits& fits, u64 index)
        : fits(fits), query(point_at(fits.queries, index)), rows(fits.rows + index * fits.k) {
        bandwidth = squared_length(basis((fits.k - 1) / 2));
        inverse_bandwidth = 1 / bandwidth;
        hit = !fits.scale_free ? HIT : bandwidth == 0 ? 0 : -1;

        f64 matrix[4][4] = {};
        for (u32 n = 0; n < fits.k; ++n) {
            const Vector b = basis(n);
            const f64 w = weight(b);
            hits += squared_length(b) <= hit;
#pragma unroll
            for (u32 i = 0; i < 16; ++i) matrix[i / 4][i % 4] += w * b[i / 4] * b[i % 4];
        }
#pragma unroll
        for (u32 i = 0; i < 4; ++i) {
            const f64 ridge = !fits.scale_free ? RIDGE : i == 0 ? 0 : RELATIVE_RIDGE * bandwidth;
#pragma unroll
            for (u32 j = 0; j <= i; ++j) {
                // L times D goes above the diagonal.
                f64 rest = matrix[i][j];
#pragma unroll
                for (u32 m = 0; m < j; ++m) rest -= lower[m][i] * lower[j][m];
                if (j < i) {
                    lower[j][i] = rest, lower[i][j] = rest * inverse_pivots[j];
                } else {
                    inverse_pivots[i] = 1 / (fmax(rest, LEAST_PIVOT * matrix[i][i]) + ridge);
                }
            }
        }
    }

    __device__ Vector basis(u32 n) const {
        const float3 point =
            point_at(fits.points, fits.heads == 1 ? rows[n] : rows[n] / fits.heads);
        return {1, f64(query.x) - point.x, f64(query.y) - point.y, f64(query.z) - point.z};
    }

    // Only the solve needs f64: a weight that is off by a rounding is still a valid weight.
    __device__ f64 weight(const Vector& basis) const {
        return expf(-0.5 * squared_length(basis) * inverse_bandwidth);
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

    // What neighbour n's feature counts for in each coefficient.
    __device__ Vector influence(u32 n) const {
        const Vector b = basis(n);
        if (hits > 0) return {squared_length(b) <= hit ? 1.0 / hits : 0};
        const f64 w = weight(b);
        return solve({w, w * b[1], w * b[2], w * b[3]});
    }
};

// A query that was not picked has no rows, so its weights are never used.
KERNEL weigh(__grid_constant__ const Fits fits, f32* values, f32* slopes) {
    const u64 query = thread_index();
    if (query >= fits.queries.rows || fits.rows[query * fits.k] == NO_ROW) return;
    const Fit fit(fits, query);
    for (u32 n = 0; n < fits.k; ++n) {
        const Vector influence = fit.influence(n);
        values[query * fits.k + n] = influence[0];
#pragma unroll
        for (u32 axis = 0; axis < 3; ++axis) {
            if (axis < fits.slope_parts)
                slopes[(query * fits.slope_parts + axis) * fits.k + n] = -influence[axis + 1];
        }
    }
}

__device__ f64 dot_rows(const f32* a, const f32* b, u64 channels) {
    f64 sum = 0;
    if (channels % 4 != 0 || (u64(a) | u64(b)) % 16 != 0) {
        for (u64 c = 0; c < channels; ++c) sum += f64(a[c]) * b[c];
        return sum;
    }
#pragma unroll 4
    for (u64 c = 0; c < channels; c += 4) {
        const float4 x = __ldg(reinterpret_cast<const float4*>(a + c)),
                     y = __ldg(reinterpret_cast<const float4*>(b + c));
        sum += f64(x.x) * y.x + f64(x.y) * y.y + f64(x.z) * y.z + f64(x.w) * y.w;
    }
    return sum;
}

// The gradient for each neighbour's influence: its features along the upstream gradients.
KERNEL pull_neighbors(Fits fits, const f32* features, u64 channels, const f32* for_values,
                      const f32* for_slopes, f64* pulls) {
    const u64 place = thread_index(), query = place / fits.k;
    if (query >= fits.queries.rows || fits.rows[place] == NO_ROW) return;
    features += fits.rows[place] * channels;
    pulls += place * (1 + fits.slope_parts);
    pulls[0] = dot_rows(features, for_values + query * channels, channels);
    for (u32 axis = 0; axis < fits.slope_parts; ++axis) {
        pulls[1 + axis] = -dot_rows(
            features, for_slopes + (query * fits.slope_parts + axis) * channels, channels);
    }
}

KERNEL pull_queries(__grid_constant__ const Fits fits, const f64* pulls, f32* gradients) {
    const u64 query = thread_index();
    if (query >= fits.queries.rows) return;
    if (fits.rows[query * fits.k] == NO_ROW)
        return store_point(gradients, query, fits.queries.dimensions, {});
    const Fit fit(fits, query);
    const auto solved_pull = [&](u32 n) {
        const f64* pull = pulls + (query * fits.k + n) * (1 + fits.slope_parts);
        const auto part = [&](u32 i) { return i <= fits.slope_parts ? pull[i] : 0; };
        return fit.solve({part(0), part(1), part(2), part(3)});
    };

    // The negative of the gradient for the matrix, made symmetric and so doubled.
    Array<Vector, 4> strain = {};
    for (u32 n = 0; n < fits.k; ++n) {
        const Vector u = fit.influence(n), v = solved_pull(n);
#pragma unroll
        for (u32 i = 0; i < 4; ++i) {
#pragma unroll
            for (u32 j = 0; j <= i; ++j) strain[j][i] = strain[i][j] += u[i] * v[j] + v[i] * u[j];
        }
    }

    f64 for_bandwidth =
        fits.scale_free ? -RELATIVE_RIDGE * (strain[1][1] + strain[2][2] + strain[3][3]) / 2 : 0;
    Vector gradient = {};
    for (u32 n = 0; n < fits.k; ++n) {
        const Vector b = fit.basis(n), v = solved_pull(n);
        const Vector strained = {dot(strain[0], b), dot(strain[1], b), dot(strain[2], b),
                                 dot(strain[3], b)};
        const f64 w = fit.weight(b),
                  for_exponent = w * (dot(b, v) - dot(b, strained) / 2) * fit.inverse_bandwidth;
        for_bandwidth += for_exponent * squared_length(b) * fit.inverse_bandwidth / 2;
#pragma unroll
        for (u32 i = 1; i < 4; ++i) gradient[i] += w * (v[i] - strained[i]) - for_exponent * b[i];
    }

    const Vector middle = fit.basis((fits.k - 1) / 2);
    const u32 dimensions = fits.queries.dimensions;
#pragma unroll
    for (u32 axis = 0; axis < 3; ++axis) {
        const f64 sum = gradient[axis + 1] + 2 * for_bandwidth * middle[axis + 1];
        if (axis < dimensions) gradients[query * dimensions + axis] = fit.hits > 0 ? 0 : sum;
    }
}

// Copies the rows whose byte is not set. A thread owns a word.
KERNEL take_unset(const u8* mask, u64 words, u64 width, const u32* from, u32* to) {
    const u64 at = thread_index();
    if (at < words && !mask[at / width]) to[at] = from[at];
}
