// Moves offsets from a kernel's arguments to memory. A thread owns an entry.

KERNEL store_offsets(__grid_constant__ const Offsets offsets, u32 len, u32* stored) {
    if (thread_index() < len) stored[thread_index()] = offsets[thread_index()];
}
