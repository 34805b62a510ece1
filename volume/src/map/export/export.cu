// From a map's table to grids with rows. A thread owns an entry, or a warp a leaf of the grids.

KERNEL list_changed(__grid_constant__ const DeviceStore store, u64 version, u32* count, u64* keys) {
    const Entry& entry = store.table[thread_index()];
    if (entry.changed > version) keys[atomicAdd(count, 1)] = entry.key;
}

// Null if the map has not seen the leaf.
inline __device__ const f32* values_of(const DeviceStore& store, const Leaves& leaves,
                                       const LeafOfBatch& own) {
    const Entry* entry =
        find(store, key_of(own.member, (own.leaf->min >> LEAF_LOG2) - leaves.homes[own.member]));
    return is_seen(entry) ? values_of(store, *entry) : nullptr;
}

KERNEL find_seen(__grid_constant__ const DeviceStore store, Leaves leaves, Array<u64, 8>* masks) {
    const u64 index = thread_index() / WARP;
    if (index >= leaves.len) return;
    const f32* values = values_of(store, leaves, leaf_of_batch(leaves.batch, index));
#pragma unroll
    for (u32 word = 0; word < LEAF_VOXELS / WARP; ++word) {
        const u32 seen = __ballot_sync(
            ALL_LANES, values && values[WEIGHTS * LEAF_VOXELS + word * WARP + lane_index()] > 0);
        if (lane_index() == word) reinterpret_cast<u32*>(masks + index)[word] = seen;
    }
}

KERNEL gather_rows(__grid_constant__ const DeviceStore store, Leaves leaves, f32* weights,
                   f32* distances, f32* features) {
    if (thread_index() / WARP >= leaves.len) return;
    const LeafOfBatch own = leaf_of_batch(leaves.batch, thread_index() / WARP);
    const f32* values = values_of(store, leaves, own);
    const u64 first = Tree(leaves.batch, own.member).first_row(*own.leaf),
              channels = store.planes - FEATURES;
    for (u32 offset = lane_index(); offset < LEAF_VOXELS; offset += WARP) {
        if (!is_active(*own.leaf, offset)) continue;
        const u64 row = first + rank_in_leaf(*own.leaf, offset);
        weights[row] = values[WEIGHTS * LEAF_VOXELS + offset];
        distances[row] = values[DISTANCES * LEAF_VOXELS + offset];
        for (u32 channel = 0; channel < channels; ++channel)
            features[row * channels + channel] =
                values[(FEATURES + channel) * LEAF_VOXELS + offset];
    }
}
