// The second phase of a pass: gather every marked leaf, and count what it holds.

// True for just one of the drafts under each upper node. A slot holds the number of that draft.
__device__ bool opens_upper(const Table& table, u32 id, const Key& key) {
    const Key upper = {key.at >> UPPER_LOG2, key.tag};
    for (u32 slot = first_slot(table, upper);; slot = (slot + 1) & table.slot_mask) {
        const u32 state = atomicCAS(table.upper_slots + slot, EMPTY_SLOT, id + 1);
        if (state == EMPTY_SLOT) return true;
        const Key opener = table.keys[state - 1];
        if (opener.tag == upper.tag && opener.at >> UPPER_LOG2 == upper.at) return false;
    }
}

__device__ void tally(const Table& table, const Slice& slice, const Key& key, u32 leaves,
                      u32 voxels, const IndexBox& bounds) {
    Tally& tally = table.tallies[member_of(key)];
    Draft& draft = table.drafts[slice.draft];
    Summary& summary = table.summaries[slice.draft];
    const bool is_first = atomicAdd(&summary.leaves, leaves) == 0;
    atomicAdd(&summary.voxels, voxels);
    draft.slice_voxels[slice.number] = voxels;
    include_atomically(draft.extent, bounds);
    atomicAdd(&tally.counts.voxels, u64(voxels));
    atomicAdd(&tally.counts.leaves, u64(leaves));
    include_atomically(tally.extent, bounds);
    if (!is_first) return;

    summary.tile = tile_order(key.at >> UPPER_LOG2);
    summary.member = member_of(key);
    summary.slot = slot_of(key.at, UPPER_LOG2);
    atomicAdd(&tally.counts.lowers, 1);
    if (!opens_upper(table, slice.draft, key)) return;
    summary.opens_upper = true;
    atomicAdd(&tally.counts.uppers, 1);
}

// Leaves that turn out empty are unmarked. The blocks of other slices may read the draft meanwhile,
// but each uses only its own words, and ranks that count from the first of those.
__device__ void count_slice(const Table& table, const DeviceStep& step, const Slice& slice) {
    __shared__ Children children;
    __shared__ u32 leaves, voxels;
    __shared__ IndexBox bounds;
    const Key key = table.keys[slice.draft];
    Draft& draft = table.drafts[slice.draft];
    if (warp_index() == 0) children.load(draft);
    if (threadIdx.x == 0) leaves = 0, voxels = 0, bounds = empty_box();
    __syncthreads();
    if (slice.is_empty(children)) return;
    const Gather gather(step, member_of(key), key.at);
    __syncthreads();

    slice.for_each(
        step, gather, key.at, children, [&](bool exists, u32, Coord at, const Mask& mask) {
            const u32 own = count_voxels(mask), slot = slot_of(at, LOWER_LOG2);
            if (exists && own == 0) atomicAnd(&draft.children[slot / 64], ~(1ull << slot % 64));
            const u32 lanes = __ballot_sync(ALL_LANES, own > 0);
            if (lanes == 0) return;
            IndexBox box = own > 0 ? bounds_of(mask, at << LEAF_LOG2) : empty_box();
#pragma unroll
            for (u32 axis = 0; axis < 3; ++axis)
                box.min[axis] = warp_min(box.min[axis]), box.max[axis] = warp_max(box.max[axis]);
            const u32 of_warp = warp_sum(own);
            if (lane_index() > 0) return;
            atomicAdd(&leaves, __popc(lanes));
            atomicAdd(&voxels, of_warp);
            include_atomically(bounds, box);
        });
    __syncthreads();
    if (threadIdx.x == 0 && leaves > 0) tally(table, slice, key, leaves, voxels, bounds);
}

KERNEL __launch_bounds__(PASS_THREADS, Gather::BLOCKS)
    count(__grid_constant__ const Table table, __grid_constant__ const DeviceStep step,
          u32 enough_blocks, u32* report) {
    const u32 drafts = usable_drafts(table), log2 = slices_log2(drafts, enough_blocks);
    const u32 blocks = min(gridDim.x, max(drafts << log2, 1));
    if (blockIdx.x >= blocks) return;
    for (u32 index = blockIdx.x; index < drafts << log2; index += gridDim.x) {
        // The last slice's sums may still be being read.
        if (index != blockIdx.x) __syncthreads();
        count_slice(table, step, {index, log2});
    }
    send_report(table, blocks, report);
}
