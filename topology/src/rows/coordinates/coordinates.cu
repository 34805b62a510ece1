// The voxel of every row. A warp owns a leaf: it lists the leaf's voxels, and then writes their
// coordinates as one run of numbers, a number to a lane.

KERNEL coordinates(Directory batch, Coord* voxels) {
    __shared__ u16 lists[LEAVES_PER_BLOCK][LEAF_VOXELS];
    const u64 index = thread_index() / WARP;
    if (index >= counts_through(batch).leaves) return;
    const auto [member, leaf] = leaf_of_batch(batch, index);
    u16* list = lists[warp_index()];
    const u32 count = list_voxels(leaf->mask, list);

    // A lane keeps its axis from round to round, because a round is a multiple of 3 numbers.
    i32* numbers = &voxels[Tree(batch, member).first_row(*leaf)][0];
#pragma unroll
    for (u32 part = 0; part < 3; ++part) {
        const u32 first = part * WARP + lane_index(), axis = first % 3;
        const i32 origin = leaf->min[axis] & ~7;
        for (u32 voxel = first / 3; voxel < count; voxel += WARP) {
            numbers[3 * voxel + axis] = origin | (list[voxel] >> (6 - 3 * axis) & 7);
        }
    }
}
