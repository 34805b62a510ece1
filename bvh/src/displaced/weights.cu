// Normalized inverse-distance weights. A thread owns a query.

KERNEL inverse_distance_weights(const f32* squared_distances, u64 queries, u32 k, f32* weights) {
    if (thread_index() >= queries) return;
    const f32* distances = squared_distances + thread_index() * k;
    constexpr f32 LARGEST = 3.4028234e38f;
    f32 least = LARGEST;
    for (u32 j = 0; j < k; ++j) least = fminf(least, distances[j]);

    // Relative to the nearest, so that none underflows, even for a distance that has overflowed.
    const auto weight = [&](u32 j) {
        return least <= HIT ? f32(distances[j] <= HIT)
                            : (least + HIT) / (fminf(distances[j], LARGEST) + HIT);
    };
    f32 sum = 0;
    for (u32 j = 0; j < k; ++j) sum += weight(j);
    for (u32 j = 0; j < k; ++j) weights[thread_index() * k + j] = weight(j) / sum;
}
