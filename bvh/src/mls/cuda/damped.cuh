// The damped fit. With normalized weights w, and e for a neighbour's offset from their mean, its
// feature counts for `w A e` in the slope, where A = (C^2 + l^2)^-1 C. The value is the weighted
// mean, plus the slope times the query's distance from the neighbours' mean.
//
// A is the real part of Z = (C + i l)^-1. That matrix is far better conditioned than C^2 + l^2, so
// cofactors invert it, and its derivative is just -Z (dC + i dl) Z.

struct Matrix {
    double3 x, y, z;

    static __device__ Matrix diagonal(f64 entry) {
        return {{entry, 0, 0}, {0, entry, 0}, {0, 0, entry}};
    }
    static __device__ Matrix outer(double3 column, double3 row) {
        return {column * row.x, column * row.y, column * row.z};
    }

    __device__ Matrix operator+(const Matrix& m) const { return {x + m.x, y + m.y, z + m.z}; }
    __device__ Matrix operator-(const Matrix& m) const { return {x - m.x, y - m.y, z - m.z}; }
    __device__ Matrix operator*(f64 by) const { return {x * by, y * by, z * by}; }
    __device__ double3 operator*(double3 v) const { return x * v.x + y * v.y + z * v.z; }
    __device__ Matrix operator*(const Matrix& m) const {
        return {*this * m.x, *this * m.y, *this * m.z};
    }

    __device__ f64 trace() const { return x.x + y.y + z.z; }
    __device__ Matrix transposed() const {
        return {{x.x, y.x, z.x}, {x.y, y.y, z.y}, {x.z, y.z, z.z}};
    }

    // For one that is symmetric. The compiler then drops the work for the other half.
    __device__ Matrix from_lower_half() const { return {x, {x.y, y.y, y.z}, {x.z, y.z, z.z}}; }
};

inline __device__ bool is_zero(double3 offset) {
    return offset.x == 0 && offset.y == 0 && offset.z == 0;
}

// Lengths count in units of the middle neighbour's largest part, so that no product overflows.
struct Fit {
    const Neighbors neighbors;
    // The neighbours at distance 0, if the bandwidth is 0. The rest is then unused.
    u32 hits = 0;
    f64 per_unit, inverse_bandwidth, inverse_total = 1;
    // The means of the offsets, and of their squares.
    double3 mean;
    f64 mean_square;
    // The two parts of Z.
    Matrix real, imaginary;

    __device__ explicit Fit(const Neighbors& neighbors) : neighbors(neighbors) {
        const double3 middle = neighbors.middle();
        if (is_zero(middle)) {
            for (u32 n = 0; n < neighbors.count(); ++n) hits += is_zero(neighbors.offset(n));
            return;
        }
        per_unit = 1 / fmax(fmax(fabs(middle.x), fabs(middle.y)), fabs(middle.z));
        inverse_bandwidth = 1 / dot(middle * per_unit, middle * per_unit);

        f64 total = 0;
        double3 sum = {};
        Matrix products = {};
        for_each_weighted([&](u32, double3 offset, f64 weight) {
            total += weight;
            sum = sum + offset * weight;
            products = products + Matrix::outer(offset * weight, offset);
        });
        inverse_total = 1 / total;
        mean = sum * inverse_total;
        mean_square = products.trace() * inverse_total;
        invert((products * inverse_total - Matrix::outer(mean, mean)).from_lower_half());
    }

    // C + i l has the cofactors p + i q, and the determinant a + i b.
    __device__ void invert(const Matrix& c) {
        const f64 spread = c.trace();
        const f64 l = DAMPING_BY_DISTANCE * dot(mean, mean) + DAMPING_BY_SPREAD * spread;
        const Matrix cofactors = {cross(c.y, c.z), cross(c.z, c.x), cross(c.x, c.y)};
        const Matrix p = cofactors - Matrix::diagonal(l * l);
        const Matrix q = (Matrix::diagonal(spread) - c) * l;
        const f64 a = dot(c.x, cofactors.x) - l * l * spread;
        const f64 b = l * (cofactors.trace() - l * l);
        const f64 inverse_norm = 1 / (a * a + b * b);
        real = ((p * a + q * b) * inverse_norm).from_lower_half();
        imaginary = ((q * a - p * b) * inverse_norm).from_lower_half();
    }

    // Calls `use(n, offset, weight)` unless the weight is 0, when the offset may be too long to
    // square.
    template <class Use>
    __device__ void if_weighted(u32 n, Use use) const {
        const double3 offset = neighbors.offset(n) * per_unit;
        const f64 weight = weight_of(offset, inverse_bandwidth) * inverse_total;
        if (weight > 0) use(n, offset, weight);
    }

    template <class Use>
    __device__ void for_each_weighted(Use use) const {
        for (u32 n = 0; n < neighbors.count(); ++n) if_weighted(n, use);
    }

    __device__ Influence influence(u32 n) const {
        if (hits > 0) return {is_zero(neighbors.offset(n)) ? 1.0 / hits : 0};
        Influence found = {};
        if_weighted(n, [&](u32, double3 offset, f64 weight) {
            const double3 slope = real * (offset - mean) * weight;
            found = {weight - dot(slope, mean), slope * per_unit};
        });
        return found;
    }

    // `for_x` is the loss's gradient for x. The query moves its own distance from the mean, and
    // through the weights all else.
    template <class Upstream>
    __device__ double3 backward(Upstream upstream) const {
        if (hits > 0) return {};
        const auto for_slope = [&](const Influence& given) {
            return given.slope * per_unit - mean * given.value;
        };

        Matrix for_real = {};
        double3 for_slopes = {}, of_values = {};
        for_each_weighted([&](u32 n, double3 offset, f64 weight) {
            const Influence given = upstream(n);
            const double3 weighted = (offset - mean) * weight;
            for_real = for_real + Matrix::outer(for_slope(given), weighted);
            for_slopes = for_slopes + for_slope(given) * weight;
            of_values = of_values + weighted * given.value;
        });
        for_real = ((for_real + for_real.transposed()) * 0.5).from_lower_half();
        const f64 for_l = 2 * (real * for_real * imaginary).trace();
        const Matrix for_covariance = (imaginary * for_real * imaginary - real * for_real * real +
                                       Matrix::diagonal(DAMPING_BY_SPREAD * for_l))
                                          .from_lower_half();
        const double3 for_distance = real * of_values - mean * (2 * DAMPING_BY_DISTANCE * for_l);
        const double3 for_mean = (for_distance + real * for_slopes) * -1.0;

        // Normalizing takes from each exponent's derivative the mean of all.
        double3 through_offsets = {};
        f64 through_bandwidth = 0;
        for_each_weighted([&](u32 n, double3 offset, f64 weight) {
            const Influence given = upstream(n);
            const double3 centred = offset - mean;
            const f64 for_weight =
                given.value +
                dot(centred, real * for_slope(given) + for_covariance * centred + for_mean);
            through_offsets = through_offsets + centred * (weight * for_weight);
            through_bandwidth += (dot(offset, offset) - mean_square) * weight * for_weight;
        });
        const double3 of_middle =
            neighbors.middle() * (per_unit * inverse_bandwidth * through_bandwidth);
        return (for_distance + (through_offsets - of_middle) * inverse_bandwidth) * per_unit;
    }
};
