// Moving a map's leaves to a new table. A thread owns an old entry.

KERNEL move_entries(const Entry* old, u32 len, __grid_constant__ const DeviceStore store) {
    if (thread_index() >= len) return;
    const Entry own = old[thread_index()];
    if (own.key == NO_KEY || own.slot >= store.leaves) return;
    Entry& moved = *probe<true>(store, own.key, store.entries).entry;
    moved.changed = own.changed, moved.slot = own.slot;
}
