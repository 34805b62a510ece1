// The nearest point of one face.

template <class Vector>
struct Spot {
    using Number = decltype(Vector::x);

    // The squared distance, and the weights of the face's second and third corner.
    Number squared, u, v;
    // From the point to the query.
    Vector rest;
};

inline __device__ f32 quotient(f32 a, f32 b) { return __fdividef(a, b); }
inline __device__ f64 quotient(f64 a, f64 b) { return a / b; }

inline __device__ f64 nearest_along(double3 segment, double3 point) {
    return fmin(fmax(dot(point, segment) / dot(segment, segment), 0.0), 1.0);
}

// Its arguments lead from the first corner. It tries a point of each edge and one of the inside, so
// a sliver needs no case of its own.
template <class Vector>
__device__ Spot<Vector> nearest_spot(Vector ab, Vector ac, Vector to_query) {
    using Number = decltype(Vector::x);
    Spot<Vector> best = {unbounded()};
    const auto consider = [&](Number u, Number v) {
        const Vector rest = to_query - ab * u - ac * v;
        if (dot(rest, rest) < best.squared) best = {dot(rest, rest), u, v, rest};
    };
    consider(nearest_along(ab, to_query), 0);
    if (DIMENSIONS == 2) return best;
    const Number along_bc = nearest_along(ac - ab, to_query - ab);
    consider(1 - along_bc, along_bc);
    consider(0, nearest_along(ac, to_query));

    // Measured across ab first, so that an error in v moves the point only across a sliver.
    const Number inverse = quotient(Number(1), dot(ab, ab));
    const Number of_c = dot(ac, ab) * inverse, of_query = dot(to_query, ab) * inverse;
    const Vector height = ac - ab * of_c;
    const Number v = quotient(dot(to_query - ab * of_query, height), dot(height, height));
    const Number u = of_query - v * of_c;
    if (u >= 0 && v >= 0 && u + v <= 1) consider(u, v);
    return best;
}

// In f64. What is left of the distance of a query on the face is rounding, and counts as 0.
inline __device__ Spot<double3> precise_spot(const Corners& at, float3 query) {
    const double3 a = widened(at[0]), to_query = widened(query) - a;
    const Spot<double3> spot = nearest_spot(widened(at[1]) - a, widened(at[2]) - a, to_query);
    const bool is_on_it = spot.squared < ON_FACE * ON_FACE * dot(to_query, to_query);
    return is_on_it ? Spot<double3>{0, spot.u, spot.v} : spot;
}
