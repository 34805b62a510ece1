// Before and after the sort that groups items by row. A thread owns an item, or a row.

KERNEL key_items(const u32* named, u64 len, u32 rows, u32* keys, u32* items) {
    const u64 item = thread_index();
    if (item < len) keys[item] = min(named[item], rows), items[item] = item;
}

// Searching costs the same however many rows in a run are empty.
KERNEL find_starts(const u32* keys, u32 len, u64 last_row, u32* starts) {
    const u64 row = thread_index();
    if (row > last_row) return;
    const auto after_key_before = [&](u32 place) { return keys[place - 1] + 1ull; };
    starts[row] = last_start_at_or_before(row, len + 1, after_key_before);
}
