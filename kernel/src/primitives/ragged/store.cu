// Moves small tables between the host and a GPU's memory.

// From a kernel's arguments. A thread owns a word.
KERNEL store_words(__grid_constant__ const Words words, u32 len, u64* stored) {
    if (thread_index() < len) stored[thread_index()] = words[thread_index()];
}

// To pinned memory. A thread owns a member, or the end.
KERNEL report_starts(Members members, const u64* sums, u64* starts) {
    if (thread_index() <= members.len)
        starts[thread_index()] = sums[first_row<u64>(members, thread_index())];
}
