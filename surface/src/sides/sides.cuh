// Looking up which side of a band a voxel is on. The twin of `SideBits`, which has the layout.

inline __device__ bool bit_of_slot(const u32* lines, u64 node, Coord at, u32 log2) {
    const u32 slot = slot_of(at, log2);
    return lines[node << 2 * log2 | slot >> log2] >> slot % (1 << log2) & 1;
}

// One member's.
struct SideBits {
    const DeviceSides& sides;
    const Tree& tree;

    __device__ const Mask& of_leaf(const Leaf& leaf) const {
        return sides.leaves[tree.member->before.leaves + (&leaf - tree.leaves())];
    }

    __device__ bool in_leaf(const Leaf& leaf, Coord voxel) const {
        const u32 offset = slot_of(voxel, LEAF_LOG2);
        return of_leaf(leaf).planes[offset / 64] >> offset % 64 & 1;
    }

    __device__ bool in_lower(const LowerNode& lower, Coord voxel) const {
        if (const Leaf* leaf = child_of(&lower, voxel >> LEAF_LOG2)) return in_leaf(*leaf, voxel);
        const u64 number = tree.member->before.lowers + (&lower - tree.lowers());
        return bit_of_slot(sides.lowers, number, voxel >> LEAF_LOG2, LOWER_LOG2);
    }

    __device__ bool is_inside(Coord voxel) const {
        const u32 uppers = tree.counts().uppers;
        if (uppers == 0) return false;
        const IndexBox& bounds = tree.member->census.bounds;
#pragma unroll
        for (u32 i = 0; i < 3; ++i) voxel[i] = min(max(voxel[i], bounds.min[i]), bounds.max[i]);

        const u64 order = tile_order(voxel >> UPPER_SPAN);
        const auto order_of = [&](u32 tile) { return tree.tiles()[tile].key ^ TILE_SIGN_BITS; };
        const auto is_in_column = [&](u32 tile) {
            return (order_of(tile) ^ order) >> TILE_FIELD_BITS == 0;
        };
        u32 tile = last_start_at_or_before(order, uppers, order_of);
        if (!is_in_column(tile) && (++tile == uppers || !is_in_column(tile))) return false;
        const UpperNode& upper = tree.uppers()[tile];
        const i32 bottom = upper.bounds.min[2] & ~((1 << UPPER_SPAN) - 1);
        voxel[2] = min(max(voxel[2], bottom), bottom + ((1 << UPPER_SPAN) - 1));

        if (const LowerNode* lower = child_of(&upper, voxel >> LOWER_SPAN))
            return in_lower(*lower, voxel);
        return bit_of_slot(sides.uppers, tree.member->before.uppers + tile, voxel >> LOWER_SPAN,
                           UPPER_LOG2);
    }
};
