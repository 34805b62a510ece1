// A thread owns a value.

KERNEL check_finite(const f32* values, u64 len, u32* alarm) {
    if (thread_index() < len && !isfinite(values[thread_index()])) raise(alarm);
}
