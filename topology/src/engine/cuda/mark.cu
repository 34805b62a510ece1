// The first phase of a pass: mark every output leaf that the input may reach.
//
// A seed is a box of input voxels: the box around a leaf's voxels, a single voxel, or a dense box.
// A thread owns a seed, or a strided share of one whose image is large.

struct Seed {
    u32 member;
    IndexBox voxels;
};

__device__ Seed seed_at(const Voxels& input, u64 index, u32 voxels_log2) {
    if (input.boxes) return {u32(index), input.boxes[index]};

    const u64 leaf_index = index >> voxels_log2;
    const LeafOfBatch found =
        input.trees.bytes
            ? leaf_of_batch(input.trees, leaf_index)
            : LeafOfBatch{u32(input.leaves[leaf_index].first_index), input.leaves + leaf_index};
    const int4 head = __ldg(reinterpret_cast<const int4*>(found.leaf));
    const Coord low = {head.x, head.y, head.z};
    if (voxels_log2 == 0) {
        const Coord extent = {head.w & 0xff, head.w >> 8 & 0xff, head.w >> 16 & 0xff};
        return {found.member, {low, low + extent}};
    }
    const u32 offset = index % LEAF_VOXELS;
    const Coord voxel = child_at(low >> LEAF_LOG2, offset, LEAF_LOG2);
    return {found.member, is_active(*found.leaf, offset) ? IndexBox{voxel, voxel} : empty_box()};
}

// False if the table is full.
__device__ bool mark_leaves(const Table& table, u32 member, const IndexBox& leaves, u32 share,
                            const Split& split) {
    Coord start, stride;
#pragma unroll
    for (u32 axis = 0; axis < 3; ++axis) {
        stride[axis] = 1 << split.axes_log2[axis];
        start[axis] = share & (stride[axis] - 1);
        share >>= split.axes_log2[axis];
    }

    Draft* draft = nullptr;
    Coord lower = {};
    const i32 last_run = leaves.max[2] >> LOWER_LOG2;
    for (i32 run = (leaves.min[2] >> LOWER_LOG2) + start[2]; run <= last_run; run += stride[2]) {
        const i32 first_z = max(leaves.min[2], run * 16),
                  last_z = min(leaves.max[2], run * 16 + 15);
        for (i32 x = leaves.min[0] + start[0]; x <= leaves.max[0]; x += stride[0]) {
            for (i32 y = leaves.min[1] + start[1]; y <= leaves.max[1]; y += stride[1]) {
                const Coord at = {x, y, first_z};
                if (!draft || !(lower == at >> LOWER_LOG2)) {
                    lower = at >> LOWER_LOG2;
                    draft = find_or_insert_draft(table, key_of(member, lower));
                    if (!draft) return false;
                }
                const u32 slot = slot_of(at, LOWER_LOG2);
                set_bits(child_word(*draft, slot), ((2u << (last_z - first_z)) - 1) << slot % 32);
            }
        }
    }
    return true;
}

KERNEL mark(Table table, Rule rule, Split split) {
    const u32 shares_log2 = split.axes_log2[0] + split.axes_log2[1] + split.axes_log2[2];
    for (u32 i = 0; i < rule.input_count; ++i) {
        const Voxels input = input_at(rule, i);
        const u64 items = input.seeds << (split.voxels_log2 + shares_log2);
        for (u64 item = thread_index(); item < items; item += thread_count()) {
            const Seed seed = seed_at(input, item >> shares_log2, split.voxels_log2);
            if (is_empty(seed.voxels)) continue;
            const IndexBox voxels = image(rule.reach, seed.voxels);
            if (is_empty(voxels)) continue;
            const IndexBox leaves = {voxels.min >> LEAF_LOG2, voxels.max >> LEAF_LOG2};
            if (!mark_leaves(table, seed.member, leaves, u32(item), split)) return;
        }
    }
}
