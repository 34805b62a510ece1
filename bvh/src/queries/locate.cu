// The leaf in which each query would lie. A thread owns a query.

KERNEL locate_queries(__grid_constant__ const Asking asking, u32 shift, u32* leaves, u32* rows) {
    if (thread_index() >= asking.queries.rows) return;
    const DeviceTree& tree = asking.tree;
    const Query query(asking, thread_index());
    const Vector3 at = wrapped(tree, query.position);
    const u64 key = key_of(tree, query.member, at);
    const u32 first = first_slot(asking.members, query.member);
    const auto starts_after_it = [&](u32 leaf) -> u32 {
        const u64 leaf_key = tree.leaf_keys[first + leaf];
        if (leaf_key != key) return leaf_key > key;
        const Packed start = tree.packed[tree.ties[first + leaf].leaf_start];
        return Parting({at.x, at.y, at.z}, start.position).is_before;
    };
    const u32 count = query.is_asked ? leaves_in(asking.members, query.member) : 0;
    leaves[query.row] = (first + last_start_at_or_before(0u, count, starts_after_it)) >> shift;
    rows[query.row] = query.row;
}
