// The centre of every row's voxel. A warp owns a leaf, and a lane every 32nd number of its rows.
// Nothing is fused, so that the bits are the host's.

KERNEL place_centers(Directory batch, const Placement* placements, u32 is_double, u8* centers) {
    __shared__ u16 lists[LEAVES_PER_BLOCK][LEAF_VOXELS];
    if (thread_index() / WARP >= counts_through(batch).leaves) return;
    const auto [member, leaf] = leaf_of_batch(batch, thread_index() / WARP);
    u16* list = lists[warp_index()];
    const u32 count = list_voxels(leaf->mask, list);
    const u64 first = 3 * Tree(batch, member).first_row(*leaf);
    const Placement& placement = placements[member];

    for (u32 number = lane_index(); number < 3 * count; number += WARP) {
        const Coord voxel = child_at(leaf->min >> LEAF_LOG2, list[number / 3], LEAF_LOG2);
        f64 along = 0;
#pragma unroll
        for (u32 i = 0; i < 3; ++i) {
            const f64 length = __dmul_rn(placement.voxel_size[i], voxel[i]);
            along = __dadd_rn(along, __dmul_rn(placement.axes[i][number % 3], length));
        }
        const f64 center = __dadd_rn(placement.origin[number % 3], along);
        if (is_double) {
            reinterpret_cast<f64*>(centers)[first + number] = center;
        } else {
            reinterpret_cast<f32*>(centers)[first + number] = center;
        }
    }
}
