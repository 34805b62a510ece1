// Sorting networks over a thread's registers. They cost the same whatever the values, so the lanes
// of a warp stay together.

template <class T>
__device__ void put_in_order(T& first, T& second) {
    const T a = first, b = second;
    first = is_less(b, a) ? b : a, second = is_less(b, a) ? a : b;
}

// Batcher's merge of the two sorted halves of every STEP-th of LEN values.
template <u32 LEN, u32 STEP, class T>
__device__ __forceinline__ void merge_halves(T* values) {
    if constexpr (2 * STEP < LEN) {
        merge_halves<LEN, 2 * STEP>(values);
        merge_halves<LEN, 2 * STEP>(values + STEP);
#pragma unroll
        for (u32 i = STEP; i + STEP < LEN; i += 2 * STEP) put_in_order(values[i], values[i + STEP]);
    } else {
        put_in_order(values[0], values[STEP]);
    }
}

// LEN is a power of two.
template <u32 LEN, class T>
__device__ __forceinline__ void sort_registers(T* values) {
    if constexpr (LEN > 1) {
        sort_registers<LEN / 2>(values);
        sort_registers<LEN / 2>(values + LEN / 2);
        merge_halves<LEN, 1>(values);
    }
}

// Sorts up to 2 * REACH values that rise and then fall. It takes them for the last of that many,
// after some that are less than any.
template <u32 LEN, u32 REACH, class T>
__device__ __forceinline__ void sort_bitonic(T* values) {
    if constexpr (REACH > 0) {
#pragma unroll
        for (u32 i = 0; i + REACH < LEN; ++i) {
            if ((LEN - 1 - i) & REACH) put_in_order(values[i], values[i + REACH]);
        }
        sort_bitonic<LEN, REACH / 2>(values);
    }
}
