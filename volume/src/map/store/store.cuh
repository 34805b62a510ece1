// A map's table and slabs. The twin of table.rs, and of the slabs' layout in mod.rs.

inline __device__ Coord operator-(Coord a, Coord b) {
    return {a[0] - b[0], a[1] - b[1], a[2] - b[2]};
}

// It is NO_KEY out of reach.
inline __device__ u64 key_of(u32 member, Coord leaf) {
    u64 key = member;
#pragma unroll
    for (u32 i = 0; i < 3; ++i) {
        if (leaf[i] <= -KEY_REACH || leaf[i] >= KEY_REACH) return NO_KEY;
        key = key << KEY_BITS | u32(leaf[i] + KEY_REACH);
    }
    return key;
}

inline __device__ u32 member_of(u64 key) { return key >> 3 * KEY_BITS; }

inline __device__ Coord leaf_of(u64 key) {
    const auto field = [&](u32 at) {
        return i32(key >> at * KEY_BITS & bits_below(KEY_BITS)) - KEY_REACH;
    };
    return {field(2), field(1), field(0)};
}

struct Probed {
    // Null if the probes ran out.
    Entry* entry;
    // Whether the key was there before.
    bool is_found;
};

// The entry that has `key`, or else an empty one, which then gets it if CLAIMS.
template <bool CLAIMS>
__device__ Probed probe(const DeviceStore& store, u64 key, u32 probes) {
    for (u32 at = scrambled(key); probes > 0; --probes, ++at) {
        Entry& entry = store.table[at & (store.entries - 1)];
        // A key never changes once it is set, so a stale read can only find the entry empty.
        u64 found = entry.key;
        if (CLAIMS && found == NO_KEY) found = atomicCAS(&entry.key, NO_KEY, key);
        if (found == key || found == NO_KEY) return {&entry, found != NO_KEY};
    }
    return {nullptr, false};
}

inline __device__ Entry* find(const DeviceStore& store, u64 key) {
    const Probed probed = probe<false>(store, key, store.entries);
    return probed.is_found ? probed.entry : nullptr;
}

inline __device__ bool is_seen(const Entry* entry) { return entry && entry->changed != 0; }

inline __device__ f32* values_of(const DeviceStore& store, const Entry& entry) {
    const u32 log2 = 29 - __clz(entry.slot | 4 << FIRST_SLAB_LOG2);
    f32* slab = store.slabs[4 * (log2 - FIRST_SLAB_LOG2) + (entry.slot >> log2)];
    return slab + (entry.slot & bits_below(log2)) * store.planes * LEAF_VOXELS;
}
