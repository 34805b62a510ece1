// The first phase of a pass: mark every output leaf that the input may reach.
//
// A seed is a box of input voxels: the box around a leaf's voxels, a single voxel, or a dense box.
// A thread owns a seed, or a strided share of one whose image is large. Neighbouring seeds mark the
// same few drafts, so a block collects their marks in shared memory, and enters them together.

struct Seed {
    u32 member;
    IndexBox voxels;
    bool exists;
};

__device__ u64 seed_count(const Voxels& input) {
    return input.is_padded ? counts_through(input.trees).leaves : input.seeds;
}

__device__ Seed seed_at(const Voxels& input, u64 index, u32 voxels_log2) {
    if (input.boxes) return {u32(index), input.boxes[index], !is_empty(input.boxes[index])};

    const u64 leaf_index = index >> voxels_log2;
    const LeafOfBatch found =
        input.trees.bytes
            ? leaf_of_batch(input.trees, leaf_index)
            : LeafOfBatch{u32(input.leaves[leaf_index].first_index), input.leaves + leaf_index};
    const int4 head = __ldg(reinterpret_cast<const int4*>(found.leaf));
    const Coord low = {head.x, head.y, head.z};
    if (voxels_log2 == 0) {
        const Coord extent = {head.w & 0xff, head.w >> 8 & 0xff, head.w >> 16 & 0xff};
        return {found.member, {low, low + extent}, true};
    }
    const u32 offset = index % LEAF_VOXELS;
    const Coord voxel = child_at(low >> LEAF_LOG2, offset, LEAF_LOG2);
    return {found.member, {voxel, voxel}, is_active(*found.leaf, offset)};
}

constexpr u32 LOCAL_DRAFTS = 32;
constexpr u32 DRAFT_WORDS = 2 * CHILD_WORDS;

// A block's drafts. They are keyed by their offset from `base`, which fits one word for those near
// it.
struct LocalTable {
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
};

// False if the table is full.
__device__ bool mark_leaves(const Table& table, LocalTable& local, u32 member,
                            const IndexBox& leaves, u32 share, const Split& split) {
    Coord start, stride;
#pragma unroll
    for (u32 axis = 0; axis < 3; ++axis) {
        stride[axis] = 1 << split.axes_log2[axis];
        start[axis] = share & (stride[axis] - 1);
        share >>= split.axes_log2[axis];
    }

    u32* words = nullptr;
    Coord lower = {};
    const i32 last_run = leaves.max[2] >> LOWER_LOG2;
    for (i32 run = (leaves.min[2] >> LOWER_LOG2) + start[2]; run <= last_run; run += stride[2]) {
        const i32 first_z = max(leaves.min[2], run * 16),
                  last_z = min(leaves.max[2], run * 16 + 15);
        for (i32 x = leaves.min[0] + start[0]; x <= leaves.max[0]; x += stride[0]) {
            for (i32 y = leaves.min[1] + start[1]; y <= leaves.max[1]; y += stride[1]) {
                const Coord at = {x, y, first_z};
                if (!words || !(lower == at >> LOWER_LOG2)) {
                    lower = at >> LOWER_LOG2;
                    words = local.find_or_insert(key_of(member, lower));
                    if (!words) {
                        Draft* draft = find_or_insert_draft(table, key_of(member, lower));
                        if (!draft) return false;
                        words = child_word(*draft, 0);
                    }
                }
                const u32 slot = slot_of(at, LOWER_LOG2);
                atomicOr(words + slot / 32, ((2u << (last_z - first_z)) - 1) << slot % 32);
            }
        }
    }
    return true;
}

// Called by the whole block, after a barrier. False if the table is full.
__device__ bool enter(const Table& table, LocalTable& local) {
    bool full = false;
    if (threadIdx.x < LOCAL_DRAFTS && local.keys[threadIdx.x] != 0) {
        local.drafts[threadIdx.x] = find_or_insert_draft(table, local.key_at(threadIdx.x));
        full = !local.drafts[threadIdx.x];
    }
    if (__syncthreads_or(full)) return false;
    for (u32 slot = warp_index(); slot < LOCAL_DRAFTS; slot += blockDim.x / WARP) {
        if (local.keys[slot] == 0) continue;
        for (u32 word = lane_index(); word < CHILD_WORDS; word += WARP) {
            const u64 bits = reinterpret_cast<const u64*>(local.words[slot])[word];
            if (bits != 0) atomicOr(&local.drafts[slot]->children[word], bits);
        }
    }
    return true;
}

KERNEL mark(Table table, Rule rule, Split split) {
    __shared__ LocalTable local;
    const u32 shares_log2 = split.axes_log2[0] + split.axes_log2[1] + split.axes_log2[2];
    for (u32 i = 0; i < rule.input_count; ++i) {
        const Voxels input = input_at(rule, i);
        const u64 items = seed_count(input) << (split.voxels_log2 + shares_log2);
        for (u64 first = u64(blockIdx.x) * blockDim.x; first < items; first += thread_count()) {
            const u64 item = min(first + threadIdx.x, items - 1);
            const Seed seed = seed_at(input, item >> shares_log2, split.voxels_log2);
            const IndexBox voxels = image(rule.reach, seed.voxels);
            const IndexBox leaves = {voxels.min >> LEAF_LOG2, voxels.max >> LEAF_LOG2};

            __syncthreads();
            if (threadIdx.x == 0) local.base = key_of(seed.member, leaves.min >> LOWER_LOG2);
            if (threadIdx.x < LOCAL_DRAFTS) local.keys[threadIdx.x] = 0;
            for (u32 piece = threadIdx.x; piece < sizeof(local.words) / sizeof(uint4);
                 piece += blockDim.x) {
                reinterpret_cast<uint4*>(local.words)[piece] = {};
            }
            __syncthreads();

            const bool marks = first + threadIdx.x < items && seed.exists && !is_empty(voxels);
            const bool full = marks && !mark_leaves(table, local, seed.member, leaves, item, split);
            if (__syncthreads_or(full) || !enter(table, local)) return;
        }
    }
}
