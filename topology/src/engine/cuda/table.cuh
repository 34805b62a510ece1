// The hash table of drafts: one for each lower node that a pass touches.
//
// A key is 107 bits, too wide to swap atomically. So a slot holds a draft's number instead, and the
// thread that claims a slot publishes the key before the number.

constexpr u32 EMPTY_SLOT = 0;
constexpr u32 CLAIMED_SLOT = 0xffffffff;
constexpr u32 TABLE_FULL = 0xfffffffe;

inline __device__ Key key_of(u32 member, Coord lower) { return {lower, member + 1}; }
inline __device__ u32 member_of(const Key& key) { return key.tag - 1; }

inline __device__ void include_atomically(Extent& extent, const IndexBox& box) {
#pragma unroll
    for (u32 axis = 0; axis < 3; ++axis) {
        atomicMax(&extent.from_top[axis], u32(I32_MAX) - u32(box.min[axis]));
        atomicMax(&extent.from_bottom[axis], u32(box.max[axis]) - u32(I32_MIN));
    }
}

inline __device__ IndexBox box_of(const Extent& extent) {
    IndexBox box;
#pragma unroll
    for (u32 axis = 0; axis < 3; ++axis) {
        box.min[axis] = u32(I32_MAX) - extent.from_top[axis];
        box.max[axis] = u32(I32_MIN) + extent.from_bottom[axis];
    }
    return box;
}

inline __device__ u32 first_slot(const Table& table, const Key& key) {
    u32 hash = key.at[0] * 0x9e3779b1u + key.at[1] * 0x85ebca77u + key.at[2] * 0xc2b2ae3du +
               key.tag * 0x27d4eb2fu;
    hash = (hash ^ hash >> 15) * 0x2c1b3c6du;
    return (hash ^ hash >> 13) & table.slot_mask;
}

inline __device__ bool is_key(int4 stored, const Key& key) {
    return Coord{stored.x, stored.y, stored.z} == key.at && u32(stored.w) == key.tag;
}

// Null if there is no such draft. While others insert, it may also miss one that exists.
inline __device__ Draft* find_draft(const Table& table, const Key& key) {
    for (u32 slot = first_slot(table, key);; slot = (slot + 1) & table.slot_mask) {
        const u32 id = table.slots[slot] - 1;
        if (id >= table.capacity) return nullptr;
        if (is_key(reinterpret_cast<const int4*>(table.keys)[id], key)) return table.drafts + id;
    }
}

// The draft's number, which is not below the capacity if the table is full.
inline __device__ u32 insert_draft(const Table& table, const Key& key) {
    for (u32 slot = first_slot(table, key);; slot = (slot + 1) & table.slot_mask) {
        u32 state = load_shared_by_blocks(table.slots + slot);
        if (state == EMPTY_SLOT) state = atomicCAS(table.slots + slot, EMPTY_SLOT, CLAIMED_SLOT);
        if (state == EMPTY_SLOT) {
            const u32 id = atomicAdd(&table.progress->drafts, 1);
            if (id < table.capacity) table.keys[id] = key;
            __threadfence();
            store_shared_by_blocks(table.slots + slot, id < table.capacity ? id + 1 : TABLE_FULL);
            return id;
        }
        while (state == CLAIMED_SLOT) state = load_shared_by_blocks(table.slots + slot);
        // The key's address depends on the slot, which orders the two reads. A fence here would
        // also empty the cache that `find_draft` lives on.
        const int4* keys = reinterpret_cast<const int4*>(table.keys);
        if (state == TABLE_FULL || is_key(__ldcg(keys + state - 1), key)) return state - 1;
    }
}

// Null if the table is full. Atomics on one address take turns, so of the lanes that miss with one
// key, just one inserts it.
inline __device__ Draft* find_or_insert_draft(const Table& table, const Key& key) {
    if (Draft* draft = find_draft(table, key)) return draft;
    const u32 lanes = __activemask();
    const u32 peers = __match_any_sync(lanes, u64(key.at[0]) << 32 | u32(key.at[1])) &
                      __match_any_sync(lanes, u64(key.at[2]) << 32 | key.tag);
    const u32 leader = __ffs(peers) - 1;
    const u32 id =
        __shfl_sync(peers, lane_index() == leader ? insert_draft(table, key) : 0, leader);
    return id < table.capacity ? table.drafts + id : nullptr;
}

// Lanes tend to set bits of the same word, and then share one atomic.
inline __device__ void set_bits(u32* word, u32 bits) {
#if __CUDA_ARCH__ >= 800
    const u32 peers = __match_any_sync(__activemask(), u64(word));
    // The groups take turns at this, so a lane that is alone stays out.
    if (__popc(peers) > 1) bits = __reduce_or_sync(peers, bits);
    if (lane_index() != __ffs(peers) - 1) return;
#endif
    atomicOr(word, bits);
}

inline __device__ u32* child_word(Draft& draft, u32 slot) {
    return reinterpret_cast<u32*>(&draft.children) + slot / 32;
}

// The index of the loose leaf in `slot`, or -1.
inline __device__ i64 loose_leaf_index(const Draft& draft, u32 slot) {
    const u64 word = draft.children[slot / 64];
    const u32 rank = draft.ranks[slot / 64] + __popcll(word & bits_below(slot % 64));
    return word >> slot % 64 & 1 ? i64(draft.first_leaf + rank) : -1;
}

// A draft's children in shared memory, numbered in the order of their slots.
struct Children {
    static_assert(CHILD_WORDS == 2 * WARP, "a lane loads two words");

    u64 words[CHILD_WORDS];
    u16 ranks[CHILD_WORDS];
    u32 count;

    // Called by one whole warp, before a barrier.
    __device__ void load(const Draft& draft) {
        const u32 first = 2 * lane_index();
        const u64 even = draft.children[first], odd = draft.children[first + 1];
        const u32 through = warp_inclusive_sum(u32(__popcll(even) + __popcll(odd)));
        words[first] = even;
        words[first + 1] = odd;
        ranks[first] = through - __popcll(even) - __popcll(odd);
        ranks[first + 1] = through - __popcll(odd);
        if (lane_index() == WARP - 1) count = through;
    }

    __device__ u32 before_word(u32 word) const { return word < CHILD_WORDS ? ranks[word] : count; }

    __device__ u32 slot_of_rank(u32 rank) const {
        u32 word = 0;
#pragma unroll
        for (u32 step = CHILD_WORDS / 2; step > 0; step /= 2) {
            if (ranks[word + step] <= rank) word += step;
        }
        return 64 * word + nth_set_bit(words[word], rank - ranks[word]);
    }
};

// The number of drafts to work on: none, if marking overflowed the table.
inline __device__ u32 marked_drafts(const Table& table) {
    return table.progress->drafts <= table.capacity ? table.progress->drafts : 0;
}

// The same once loose leaves are allotted: also none, if they lack room or a row had a fault.
inline __device__ u32 usable_drafts(const Table& table) {
    const Progress& progress = *table.progress;
    const bool is_sound = (progress.non_finite | progress.out_of_range) == 0;
    return is_sound && progress.leaves <= table.leaf_room ? marked_drafts(table) : 0;
}

// The last of `blocks` blocks to call this copies the progress and the tallies to the host, unless
// `report` is null.
inline __device__ void send_report(const Table& table, u32 blocks, u32* report) {
    if (!report || !is_last_block(&table.progress->finished_blocks, blocks)) return;
    if (threadIdx.x == 0) table.progress->finished_blocks = 0;
    const u64 pieces = (sizeof(Progress) + table.members * sizeof(Tally)) / sizeof(uint4);
    for (u64 i = threadIdx.x; i < pieces; i += blockDim.x) {
        reinterpret_cast<uint4*>(report)[i] = __ldcg(reinterpret_cast<uint4*>(table.progress) + i);
    }
}
