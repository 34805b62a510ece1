// The frame in which signs are found: voxels, from the middle of each member's box.

__device__ double3 middle_of(const Directory& batch, u32 member) {
    const IndexBox& bounds = batch.members[member].census.bounds;
    return xyz((bounds.min >> 1) + (bounds.max >> 1));
}

// A leaf's first voxel, as the tree counts.
__device__ float3 corner_of(const Directory& batch, const LeafOfBatch& own) {
    return narrowed(xyz(own.leaf->min >> LEAF_LOG2 << LEAF_LOG2) - middle_of(batch, own.member));
}

__device__ float3 step_to(u32 offset) {
    return {f32(offset / 64), f32(offset / 8 % 8), f32(offset % 8)};
}

// A thread owns a vertex.
KERNEL localize(Directory batch, const Placement* placements, Members members, const u8* given,
                u32 is_double, Array<f32, 3>* local) {
    const u64 row = thread_index();
    if (row >= first_row<u64>(members, members.len)) return;
    const u32 member = member_holding(members, row);
    const double3 step = load_position(given, is_double, row) - xyz(placements[member].origin);
    local[row] = array(narrowed(to_voxels(placements[member], step) - middle_of(batch, member)));
}
