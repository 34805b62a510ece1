// Ending the surface where a scan does: the twin of mod.rs.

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

KERNEL drop_reversed(DeviceField field, const Array<i8, 3>* facings, u8* is_kept) {
    for_each_voxel(field, [&](i64 row, auto row_at) {
        const bool is_inside = field.values[row] < 0;
#pragma unroll
        for (u32 axis = 0; axis < 3; ++axis) {
            const i32 way = facings[row][axis] / 2, step = is_inside ? -way : way;
            if (way == 0) continue;
            const i64 other = row_at({step * (axis == 0), step * (axis == 1), step * (axis == 2)});
            if (other >= 0 && (field.values[other] < 0) != is_inside &&
                facings[other][axis] * way > 0)
                is_kept[row] = false;
        }
    });
}

// Of the far voxels, it leaves the corners of cells that the surface crosses.
KERNEL find_doubtful(DeviceField field, u8* is_far) {
    for_each_voxel(field, [&](i64 row, auto row_at) {
        if (!is_far[row]) return;
        u32 sides = 0;
        for (i32 i = 0; i < 27 && sides != 3; ++i) {
            const i64 other = row_at({i / 9 - 1, i / 3 % 3 - 1, i % 3 - 1});
            if (other >= 0) sides |= 1 << (field.values[other] < 0);
        }
        is_far[row] = sides == 3;
    });
}

// In these two, a thread owns a doubtful voxel.
KERNEL find_open(const i64* rows, const i64* patches, u64 len, const u8* is_kept, u8* is_open) {
    if (thread_index() < len && !is_kept[rows[thread_index()]])
        is_open[patches[thread_index()]] = 1;
}

KERNEL drop_open(const i64* rows, const i64* patches, u64 len, const u8* is_open, u8* is_kept) {
    if (thread_index() < len) is_kept[rows[thread_index()]] = !is_open[patches[thread_index()]];
}
