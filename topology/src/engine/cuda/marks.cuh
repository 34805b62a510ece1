// A block's marks, in shared memory. Neighbouring threads mark the same few drafts, so they collect
// their marks here, and enter them in the table together.
//
// Drafts are keyed by their offset from `base`, which fits one word for those near it.

struct Marks {
    static constexpr u32 LOCAL_DRAFTS = 32, DRAFT_WORDS = 2 * CHILD_WORDS;
    static constexpr u32 FIELD_BITS = 15, PROBES = 4;
    static constexpr i32 BIAS = 1 << (FIELD_BITS - 1);

    Key base;
    u64 keys[LOCAL_DRAFTS];
    Draft* drafts[LOCAL_DRAFTS];
    alignas(16) u32 words[LOCAL_DRAFTS][DRAFT_WORDS];

    // A draft's child mask, or null if it has no room here.
    __device__ u32* find_or_insert(const Key& key) {
        const u32 fields[] = {key.tag - base.tag + BIAS, u32(key.at[0] - base.at[0] + BIAS),
                              u32(key.at[1] - base.at[1] + BIAS),
                              u32(key.at[2] - base.at[2] + BIAS)};
        if ((fields[0] | fields[1] | fields[2] | fields[3]) >> FIELD_BITS) return nullptr;
        u64 packed = 1;
        for (u32 field : fields) packed = packed << FIELD_BITS | field;
        const u32 hash = 13 * fields[0] + 9 * fields[1] + 3 * fields[2] + fields[3];
        for (u32 probe = 0; probe < PROBES; ++probe) {
            const u32 slot = (hash + 7 * probe) % LOCAL_DRAFTS;
            // A key never changes once set, so seeing it spares the atomic.
            u64 stored = *static_cast<volatile u64*>(keys + slot);
            if (stored == 0) stored = atomicCAS(keys + slot, 0ull, packed);
            if (stored == 0 || stored == packed) return words[slot];
        }
        return nullptr;
    }

    __device__ Key key_at(u32 slot) const {
        const auto field = [&](u32 i) {
            return i32(keys[slot] >> (3 - i) * FIELD_BITS & bits_below(FIELD_BITS)) - BIAS;
        };
        return {base.at + Coord{field(1), field(2), field(3)}, base.tag + field(0)};
    }

    // Called by the whole block. The first thread's key becomes the base. It is a barrier.
    __device__ void clear(const Key& key) {
        __syncthreads();
        if (threadIdx.x == 0) base = key;
        if (threadIdx.x < LOCAL_DRAFTS) keys[threadIdx.x] = 0;
        for (u32 piece = threadIdx.x; piece < sizeof(words) / sizeof(uint4); piece += blockDim.x)
            reinterpret_cast<uint4*>(words)[piece] = {};
        __syncthreads();
    }

    // Calls `mark(words)` on a draft's child mask, here or else in the table. False if that is
    // full.
    template <class Mark>
    __device__ bool with_words(const Table& table, const Key& key, Mark mark) {
        if (u32* local = find_or_insert(key)) return mark(local), true;
        Draft* draft = find_or_insert_draft(table, key);
        if (draft) mark(child_word(*draft, 0));
        return draft;
    }

    // Called by the whole block, after a barrier. False if the table is full.
    __device__ bool enter(const Table& table) {
        bool full = false;
        if (threadIdx.x < LOCAL_DRAFTS && keys[threadIdx.x] != 0) {
            drafts[threadIdx.x] = find_or_insert_draft(table, key_at(threadIdx.x));
            full = !drafts[threadIdx.x];
        }
        if (__syncthreads_or(full)) return false;
        for (u32 slot = warp_index(); slot < LOCAL_DRAFTS; slot += blockDim.x / WARP) {
            if (keys[slot] == 0) continue;
            for (u32 word = lane_index(); word < CHILD_WORDS; word += WARP) {
                const u64 bits = reinterpret_cast<const u64*>(words[slot])[word];
                if (bits != 0) atomicOr(&drafts[slot]->children[word], bits);
            }
        }
        return true;
    }
};
