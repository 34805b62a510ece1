// Gives each marked leaf its place among the loose leaves. A warp owns a draft.

KERNEL allot_leaves(Table table, u32* report) {
    __shared__ Children children[DRAFTS_PER_BLOCK];
    const u32 id = blockIdx.x * DRAFTS_PER_BLOCK + warp_index();
    if (id < marked_drafts(table)) {
        children[warp_index()].load(table.drafts[id]);
        children[warp_index()].allot(table, table.drafts[id]);
    }
    send_report(table, gridDim.x, report);
}
