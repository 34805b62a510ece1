// Each query's fit as a weight for each neighbour, and its derivative. A thread owns a query,
// except that a thread owns a neighbour in `weight_gradients`.

// A query that was not picked has no rows, so its weights are never used.
KERNEL weigh(__grid_constant__ const Fits fits, f32* values, f32* slopes) {
    const u64 query = thread_index();
    if (query >= fits.queries.rows || fits.rows[query * fits.k] == NO_ROW) return;
    const Fit fit(Neighbors(fits, query));
    for (u32 n = 0; n < fits.k; ++n) {
        const auto [value, slope] = fit.influence(n);
        values[query * fits.k + n] = value;
        const f64 parts[] = {slope.x, slope.y, slope.z};
#pragma unroll
        for (u32 axis = 0; axis < 3; ++axis) {
            if (axis < fits.slope_parts)
                slopes[(query * fits.slope_parts + axis) * fits.k + n] = parts[axis];
        }
    }
}

// The gradient for each neighbour's influence: its features along the upstream gradients.
KERNEL weight_gradients(Fits fits, const f32* features, u64 channels, const f32* for_values,
                        const f32* for_slopes, f64* for_weights) {
    const u64 place = thread_index(), query = place / fits.k;
    if (query >= fits.queries.rows || fits.rows[place] == NO_ROW) return;
    features += fits.rows[place] * channels;
    for_weights += place * (1 + fits.slope_parts);
    for_weights[0] = dot_rows(features, for_values + query * channels, channels);
    for (u32 axis = 0; axis < fits.slope_parts; ++axis) {
        for_weights[1 + axis] =
            dot_rows(features, for_slopes + (query * fits.slope_parts + axis) * channels, channels);
    }
}

KERNEL query_gradients(__grid_constant__ const Fits fits, const f64* for_weights, Real* gradients) {
    const u64 query = thread_index();
    if (query >= fits.queries.rows) return;
    const auto upstream = [&](u32 n) {
        const f64* gradient = for_weights + (query * fits.k + n) * (1 + fits.slope_parts);
        const auto part = [&](u32 i) { return i <= fits.slope_parts ? gradient[i] : 0; };
        return Influence{part(0), {part(1), part(2), part(3)}};
    };
    const bool is_picked = fits.rows[query * fits.k] != NO_ROW;
    const double3 found = is_picked ? Fit(Neighbors(fits, query)).backward(upstream) : double3{};
    store_point(gradients, query, fits.queries.dimensions,
                {Real(found.x), Real(found.y), Real(found.z)});
}

// Copies the rows whose byte is not set. A thread owns a word.
KERNEL take_unset(const u8* mask, u64 words, u64 width, const u32* from, u32* to) {
    const u64 at = thread_index();
    if (at < words && !mask[at / width]) to[at] = from[at];
}
