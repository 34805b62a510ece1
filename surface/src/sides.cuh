// Which side of a band a voxel is on if it is not active. The twin of sides.rs.

// How many low bits of a coordinate the empty node around a voxel spans, if it is in no leaf.
inline __device__ u32 gap_around(const Tree& tree, const LowerNode* lower, Coord voxel) {
    return lower ? LEAF_LOG2 : tree.find_upper(voxel >> UPPER_SPAN) ? LOWER_SPAN : UPPER_SPAN;
}

// Whether the first active voxel along one of six ways is inside.
inline __device__ bool meets_inside(const Tree& tree, const f32* values, Coord voxel, u32 way) {
    const IndexBox& bounds = tree.member->census.bounds;
    for (;;) {
        for (u32 axis = 0; axis < 3; ++axis) {
            if (voxel[axis] < bounds.min[axis] || voxel[axis] > bounds.max[axis]) return false;
        }
        const LowerNode* lower = tree.find_lower(voxel >> LOWER_SPAN);
        const Leaf* leaf = child_of(lower, voxel >> LEAF_LOG2);
        const u32 offset = slot_of(voxel, LEAF_LOG2);
        if (leaf && is_active(*leaf, offset))
            return values[tree.first_row(*leaf) + rank_in_leaf(*leaf, offset)] < 0;
        const i32 low_bits = leaf ? 0 : (1 << gap_around(tree, lower, voxel)) - 1;
#pragma unroll
        for (u32 axis = 0; axis < 3; ++axis) {
            if (axis != way / 2) continue;
            const i64 next =
                way % 2 ? i64(voxel[axis] | low_bits) + 1 : i64(voxel[axis] & ~low_bits) - 1;
            if (next != i32(next)) return false;
            voxel[axis] = next;
        }
    }
}

// With each voxel's six neighbours in the leaf. Each eight lanes have its planes.
inline __device__ u64 spread(u64 plane) {
    const u64 across =
        __shfl_up_sync(ALL_LANES, plane, 1, 8) | __shfl_down_sync(ALL_LANES, plane, 1, 8);
    return plane | across | plane << 8 | plane >> 8 | (plane << 1 & ~FIRST_COLUMN) |
           (plane & ~FIRST_COLUMN) >> 1;
}

// For the leaf `at`, which may be null: the plane `lane % 8` of the voxels that are inside. Called
// by one whole warp.
inline __device__ u64 inside_plane(const Tree& tree, const f32* values, const Leaf* leaf,
                                   Coord at) {
    if (!leaf) {
        const bool votes =
            lane_index() < 6 && meets_inside(tree, values, at << LEAF_LOG2, lane_index());
        return __popc(__ballot_sync(ALL_LANES, votes)) > 3 ? ~0ull : 0;
    }
    u64 inside = 0, known = leaf->mask.planes[lane_index() % 8];
    for_each_word(*leaf, [&](u32 word, bool is_active, u32 rank) {
        const u64 bits =
            __ballot_sync(ALL_LANES, is_active && values[tree.first_row(*leaf) + rank] < 0);
        if (word / 2 == lane_index() % 8) inside |= bits << WARP * (word % 2);
    });
    while (__any_sync(ALL_LANES, ~known != 0)) {
        inside |= spread(inside) & ~known;
        known = spread(known);
    }
    return inside;
}
