// Reading our own grids in place. A node's coordinates count in units of its own width.

constexpr u32 TREE_OFFSET = sizeof(GridHeader);
constexpr u32 ROOT_OFFSET = TREE_OFFSET + sizeof(TreeHeader);
constexpr u64 NO_TILE = ~0ull;

// The place of child `at` in its parent's table, for a parent 2^log2 children wide.
inline __device__ u32 slot_of(Coord at, u32 log2) {
    const u32 low = (1 << log2) - 1;
    return ((at[0] & low) << log2 | (at[1] & low)) << log2 | (at[2] & low);
}

inline __device__ Coord child_at(Coord parent, u32 slot, u32 log2) {
    const u32 low = (1 << log2) - 1;
    return (parent << log2) +
           Coord{i32(slot >> 2 * log2), i32(slot >> log2 & low), i32(slot & low)};
}

// A number that sorts upper nodes by signed (x, y, z), or NO_TILE past the range of coordinates.
inline __device__ u64 tile_order(Coord upper) {
    constexpr u32 SIGN = u32(TILE_SIGN_BITS);
    const u64 x = upper[0] + SIGN, y = upper[1] + SIGN, z = upper[2] + SIGN;
    return (x | y | z) < 2 * SIGN ? (x << TILE_FIELD_BITS | y) << TILE_FIELD_BITS | z : NO_TILE;
}

inline __device__ Counts operator+(const Counts& a, const Counts& b) {
    return {a.voxels + b.voxels, a.leaves + b.leaves, a.lowers + b.lowers, a.uppers + b.uppers};
}

// Bytes from the start of a grid with these counts.
inline __device__ u64 uppers_offset(const Counts& counts) {
    return sizeof(Header) + counts.uppers * sizeof(RootTile);
}
inline __device__ u64 lowers_offset(const Counts& counts) {
    return uppers_offset(counts) + counts.uppers * sizeof(UpperNode);
}
inline __device__ u64 leaves_offset(const Counts& counts) {
    return lowers_offset(counts) + counts.lowers * sizeof(LowerNode);
}

template <class Child>
__device__ const Child* follow(const void* parent, i64 offset) {
    return offset == 0 ? nullptr
                       : reinterpret_cast<const Child*>(static_cast<const u8*>(parent) + offset);
}

// Only the load depends on whether there is a node. With no branch, many of these overlap.
inline __device__ const LowerNode* child_of(const UpperNode* upper, Coord at) {
    return follow<LowerNode>(upper, upper ? upper->table[slot_of(at, UPPER_LOG2)] : 0);
}

inline __device__ const Leaf* child_of(const LowerNode* lower, Coord at) {
    return follow<Leaf>(lower, lower ? __ldg(&lower->table[slot_of(at, LOWER_LOG2)]) : 0);
}

inline __device__ bool is_active(const Leaf& leaf, u32 offset) {
    return leaf.mask.planes[offset / 64] >> offset % 64 & 1;
}

// The number of the leaf's voxels before the one at `offset`.
inline __device__ u32 rank_in_leaf(const Leaf& leaf, u32 offset) {
    const u32 x = offset / 64;
    const u32 before =
        x == 0 ? 0 : leaf.prefixes >> (x - 1) * PREFIX_BITS & bits_below(PREFIX_BITS);
    return before + __popcll(leaf.mask.planes[x] & bits_below(offset % 64));
}

inline __device__ u32 voxel_count(const Leaf& leaf) {
    return (leaf.prefixes >> 6 * PREFIX_BITS) + __popcll(leaf.mask.planes[7]);
}

// One member of a batch.
struct Tree {
    const u8* grid;
    const Member* member;

    __device__ Tree(const Directory& batch, u32 index)
        : grid(batch.bytes + batch.members[index].offset), member(batch.members + index) {}

    __device__ const Counts& counts() const { return member->census.counts; }

    __device__ const RootTile* tiles() const {
        return reinterpret_cast<const RootTile*>(grid + sizeof(Header));
    }

    __device__ const UpperNode* uppers() const {
        return reinterpret_cast<const UpperNode*>(grid + uppers_offset(counts()));
    }

    __device__ const LowerNode* lowers() const {
        return reinterpret_cast<const LowerNode*>(grid + lowers_offset(counts()));
    }

    __device__ const Leaf* leaves() const {
        return reinterpret_cast<const Leaf*>(grid + leaves_offset(counts()));
    }

    __device__ const UpperNode* find_upper(Coord at) const {
        const u32 len = counts().uppers;
        if (len == 0) return nullptr;
        const auto order_of = [&](u32 tile) { return tiles()[tile].key ^ TILE_SIGN_BITS; };
        const u64 order = tile_order(at);
        const u32 tile = last_start_at_or_before(order, len, order_of);
        return order_of(tile) == order ? uppers() + tile : nullptr;
    }

    __device__ const LowerNode* find_lower(Coord at) const {
        return child_of(find_upper(at >> UPPER_LOG2), at);
    }

    __device__ const Leaf* find_leaf(Coord at) const {
        return child_of(find_lower(at >> LOWER_LOG2), at);
    }

    // Rows count through the whole batch.
    __device__ u64 first_row(const Leaf& leaf) const {
        return member->before.voxels + leaf.first_index - 1;
    }

    // -1 for a voxel that is not active.
    __device__ i64 find_row(Coord voxel) const {
        return row_in(find_leaf(voxel >> LEAF_LOG2), voxel);
    }

    // The same, from the voxel's leaf, which may be null.
    __device__ i64 row_in(const Leaf* leaf, Coord voxel) const {
        const u32 offset = slot_of(voxel, LEAF_LOG2);
        if (!leaf || !is_active(*leaf, offset)) return -1;
        return first_row(*leaf) + rank_in_leaf(*leaf, offset);
    }
};

// The counts of the whole batch through the last of these members, of which there must be one.
inline __device__ Counts counts_through(const Directory& batch) {
    const Member& last = batch.members[batch.len - 1];
    return last.before + last.census.counts;
}

inline __device__ u32 member_of_voxel(const Directory& batch, u64 row) {
    return last_start_at_or_before(row, batch.len,
                                   [&](u32 member) { return batch.members[member].before.voxels; });
}

struct LeafOfBatch {
    u32 member;
    const Leaf* leaf;
};

// The leaf that is `index` places after the first of these members' leaves.
inline __device__ LeafOfBatch leaf_of_batch(const Directory& batch, u64 index) {
    const auto first_leaf = [&](u32 member) { return batch.members[member].before.leaves; };
    index += first_leaf(0);
    const u32 member = last_start_at_or_before(index, batch.len, first_leaf);
    return {member, Tree(batch, member).leaves() + (index - first_leaf(member))};
}
