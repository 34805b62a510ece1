// Gives each marked leaf its place among the loose leaves. A warp owns a draft.

// Leaves that have their room already are cleared on the way, which spares a graph one node.
KERNEL allot_leaves(Table table, Leaf* leaves, u32* report) {
    const u64 pieces = leaves ? table.leaf_room * (sizeof(Leaf) / sizeof(uint4)) : 0;
    for (u64 piece = thread_index(); piece < pieces; piece += thread_count())
        reinterpret_cast<uint4*>(leaves)[piece] = {};

    __shared__ Children children[DRAFTS_PER_BLOCK];
    const u32 id = blockIdx.x * DRAFTS_PER_BLOCK + warp_index();
    if (id < marked_drafts(table)) {
        Children& own = children[warp_index()];
        Draft& draft = table.drafts[id];
        own.load(draft);
        __syncwarp();
        for (u32 word = lane_index(); word < CHILD_WORDS; word += WARP)
            draft.ranks[word] = own.ranks[word];
        if (lane_index() == 0)
            draft.first_leaf = atomicAdd(&table.progress->leaves, u64(own.count));
    }
    send_report(table, gridDim.x, report);
}
