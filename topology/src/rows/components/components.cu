// Joins each voxel to its earlier neighbours, and labels it with the rank of its tree's root.

// A warp owns a leaf. `most_axes` is how many a neighbour may differ along.
KERNEL __launch_bounds__(THREADS)
    join_voxels(Directory batch, u64 leaves, u32 most_axes, u32* links) {
    __shared__ u16 lists[THREADS / WARP][LEAF_VOXELS];
    __shared__ const Leaf* arounds[THREADS / WARP][27];
    if (thread_index() / WARP >= leaves) return;
    const LeafOfBatch own = leaf_of_batch(batch, thread_index() / WARP);
    const Tree tree(batch, own.member);
    const auto step_of = [](i32 i) { return Coord{i / 9 - 1, i / 3 % 3 - 1, i % 3 - 1}; };
    const Leaf** around = arounds[warp_index()];
    if (lane_index() < 27)
        around[lane_index()] = tree.find_leaf((own.leaf->min >> LEAF_LOG2) + step_of(lane_index()));
    const u32 len = list_voxels(own.leaf->mask, lists[warp_index()]);

    for (u32 rank = lane_index(); rank < len; rank += WARP) {
        const Coord voxel = child_at({}, lists[warp_index()][rank], LEAF_LOG2);
#pragma unroll
        for (i32 i = 12; i >= 0; --i) {
            const Coord step = step_of(i), other = voxel + step, leaf = other >> LEAF_LOG2;
            if (abs(step[0]) + abs(step[1]) + abs(step[2]) > most_axes) continue;
            const i64 row = tree.row_in(around[13 + 9 * leaf[0] + 3 * leaf[1] + leaf[2]], other);
            if (row >= 0) Forest{links}.join(tree.first_row(*own.leaf) + rank, row);
        }
    }
}

// A thread owns a row, or the end.
KERNEL mark_roots(const u32* links, u64 rows, u64* firsts) {
    const u64 row = thread_index();
    if (row <= rows) firsts[row] = row < rows && links[row] == 0;
}

// A thread owns a row.
KERNEL label_rows(u32* links, u64 rows, const u64* firsts, i64* labels) {
    if (thread_index() < rows) labels[thread_index()] = firsts[Forest{links}.root(thread_index())];
}
