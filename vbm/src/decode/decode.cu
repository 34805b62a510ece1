// Decodes every row. A warp owns a run of rows, and passes its results through shared memory, so
// that it writes them as one run too.

using namespace vbm::detail;

constexpr u32 WARPS = THREADS / WARP;

// A thread decodes its first row, and gets the following ones by walking the leaf's mask.
// `key_of(voxel)` is what they share, and `fields(key, offset)` a row's result.
template <u32 FIELDS, class KeyOf, class Fields>
__device__ void decode_runs(const BlockView& view, u32* decoded, KeyOf key_of, Fields fields) {
    // The odd stride keeps the lanes in different banks.
    constexpr u32 RUN = ROWS_PER_THREAD * FIELDS;
    __shared__ u32 staged[WARPS][WARP * (RUN + 1)];
    const u64 rows = end_of_rows(view) - view.first_row, first = thread_index() * ROWS_PER_THREAD;
    const u64 first_of_warp = first - lane_index() * ROWS_PER_THREAD;
    if (first_of_warp >= rows) return;

    const u32* words = nullptr;
    u32 word = 0, bits = 0, left_in_leaf = 0;
    Coord key;
    const u32 count = first < rows ? min(rows - first, u64(ROWS_PER_THREAD)) : 0;
    for (u32 i = 0; i < count; ++i, --left_in_leaf, bits &= bits - 1) {
        if (left_in_leaf == 0) {
            const Decoded voxel = vbm::detail::decode(view, view.first_row + first + i);
            const Leaf& leaf = *voxel.leaf;
            left_in_leaf =
                voxel.tree.first_row(leaf) + voxel_count(leaf) - (view.first_row + first + i);
            words = reinterpret_cast<const u32*>(&leaf.mask), word = voxel.offset / 32;
            bits = words[word] & ~0u << voxel.offset % 32;
            key = key_of(voxel);
        }
        while (bits == 0) bits = words[++word];
        const auto values = fields(key, 32 * word + __ffs(bits) - 1);
#pragma unroll
        for (u32 field = 0; field < FIELDS; ++field)
            staged[warp_index()][lane_index() * (RUN + 1) + FIELDS * i + field] = values[field];
    }
    __syncwarp();

    const u32 numbers = FIELDS * min(rows - first_of_warp, u64(WARP * ROWS_PER_THREAD));
    decoded += FIELDS * first_of_warp;
#pragma unroll
    for (u32 round = 0; round < RUN; ++round) {
        const u32 i = round * WARP + lane_index();
        if (i < numbers) decoded[i] = staged[warp_index()][i + i / RUN];
    }
}

KERNEL __launch_bounds__(THREADS)
    leaf_offsets(__grid_constant__ const BlockView view, u32* decoded) {
    decode_runs<2>(
        view, decoded, [](const Decoded& voxel) { return Coord{i32(leaf_index(voxel))}; },
        [](Coord key, u32 offset) { return Array<u32, 2>{u32(key[0]), offset}; });
}

KERNEL __launch_bounds__(THREADS)
    coordinates(__grid_constant__ const BlockView view, u32* decoded) {
    decode_runs<3>(
        view, decoded, [](const Decoded& voxel) { return voxel.leaf->min >> LEAF_LOG2; },
        [](Coord leaf, u32 offset) { return child_at(leaf, offset, LEAF_LOG2); });
}

// A thread owns a row.
KERNEL __launch_bounds__(THREADS) neighbor_rows(__grid_constant__ const BlockView view,
                                                __grid_constant__ const Steps steps, i64* rows) {
    __shared__ i64 staged[WARPS][WARP * sizeof(steps.offsets) / sizeof(Coord)];
    const u64 count = end_of_rows(view) - view.first_row,
              first_of_warp = thread_index() - lane_index();
    if (first_of_warp >= count) return;
    if (thread_index() < count) {
        const Decoded voxel = vbm::detail::decode(view, view.first_row + thread_index());
        for (u32 i = 0; i < steps.count; ++i) {
            staged[warp_index()][lane_index() * steps.count + i] =
                neighbor(voxel, steps.offsets[i]);
        }
    }
    __syncwarp();
    for (u32 i = lane_index(); i < steps.count * min(count - first_of_warp, u64(WARP)); i += WARP) {
        rows[steps.count * first_of_warp + i] = staged[warp_index()][i];
    }
}
