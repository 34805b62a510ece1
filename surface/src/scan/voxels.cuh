// Calls `visit(row, row_at)` for each voxel, where `row_at(step)` finds a neighbour, or -1. A warp
// owns a leaf.
template <class Visit>
__device__ void for_each_voxel(const DeviceField& field, Visit visit) {
    if (thread_index() / WARP >= field.leaves) return;
    const LeafOfBatch own = leaf_of_batch(field.batch, thread_index() / WARP);
    const Tree tree(field.batch, own.member);
    const Coord at = own.leaf->min >> LEAF_LOG2;
    for (u32 offset = lane_index(); offset < LEAF_VOXELS; offset += WARP) {
        const Coord voxel = child_at(at, offset, LEAF_LOG2);
        const i64 row = tree.row_in(own.leaf, voxel);
        if (row < 0) continue;
        visit(row, [&](Coord step) {
            const Coord other = voxel + step;
            return other >> LEAF_LOG2 == at ? tree.row_in(own.leaf, other) : tree.find_row(other);
        });
    }
}

// As in voxels.rs.
struct Around {
    u32 outside = 0, inside = 0;

    template <class RowAt>
    __device__ Around(const DeviceField& field, RowAt row_at) {
#pragma unroll 9
        for (i32 bit = 0; bit < 27; ++bit) {
            const i64 row = row_at({bit / 9 - 1, bit / 3 % 3 - 1, bit % 3 - 1});
            if (row < 0) continue;
            const u32 is_inside = field.values[row] < 0;
            inside |= is_inside << bit, outside |= (1 - is_inside) << bit;
        }
    }

    __device__ bool lacks_any_of(u32 bits) const { return ((outside | inside) & bits) != bits; }

    __device__ bool has_both_signs_in(u32 bits) const { return outside & bits && inside & bits; }

    __device__ bool is_at_tear() const {
        return (has_both_signs_in(1 << 13 | 1 << 22) && lacks_any_of(0777777000)) ||
               (has_both_signs_in(1 << 13 | 1 << 16) && lacks_any_of(0770770770)) ||
               (has_both_signs_in(1 << 13 | 1 << 14) && lacks_any_of(0666666666));
    }
};
