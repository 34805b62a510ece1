// Copies grids into a new batch, under new headers. A thread owns 16 bytes of the result at a time.

KERNEL assemble(const Order* orders, u32 members, u64 grid_bytes, u8* batch) {
    const auto offset_of = [&](u32 member) { return orders[member].preamble.member.offset; };
    for (u64 at = thread_index() * sizeof(uint4); at < grid_bytes;
         at += thread_count() * sizeof(uint4)) {
        const u32 member = last_start_at_or_before(at, members, offset_of);
        const Order& order = orders[member];
        const u64 within = at - offset_of(member);
        const u8* from = within < sizeof(Header)
                             ? reinterpret_cast<const u8*>(&order.preamble.header)
                             : order.grid;
        *reinterpret_cast<uint4*>(batch + at) = *reinterpret_cast<const uint4*>(from + within);
        if (within == 0)
            reinterpret_cast<Member*>(batch + grid_bytes)[member] = order.preamble.member;

        // A grid has more pieces than leaves, so the same threads can copy their sizes.
        const Member& copied = order.preamble.member;
        u16* leaf_sizes = reinterpret_cast<u16*>(batch + grid_bytes + members * sizeof(Member));
        const u64 leaf = within / sizeof(uint4);
        if (leaf < copied.census.counts.leaves)
            leaf_sizes[copied.before.leaves + leaf] = order.leaf_sizes[leaf];
    }
}
