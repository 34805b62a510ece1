// Moves a table from a kernel's arguments to memory. A thread owns a word.

KERNEL store_words(__grid_constant__ const Words words, u32 len, u64* stored) {
    if (thread_index() < len) stored[thread_index()] = words[thread_index()];
}
