// Where the last of `len` lists ends that fits a capacity. There is a start for their end too.
inline __device__ u64 end_of_fitting(const u64* starts, u32 len, u64 capacity) {
    if (starts[len] <= capacity) return starts[len];
    return starts[last_start_at_or_before(capacity, len, [&](u32 list) { return starts[list]; })];
}
