// Reading a plan. Its places are the rows of one side, ordered so that neighbours have like taps.

// A place past the rows gives a row past them.
inline __device__ u32 row_at(const Plan& plan, u32 place) {
    return plan.order && place < plan.rows ? __ldg(plan.order + place) : place;
}

inline __device__ u32 live_rows_of(const Plan& plan) {
    return plan.live_rows ? __ldg(plan.live_rows) : plan.rows;
}

inline __device__ i32 neighbor_at(const Plan& plan, u32 tap, u32 place) {
    return __ldg(plan.neighbors + u64(tap) * plan.places + place);
}

inline __device__ u64 mask_index(const Plan& plan, u32 word, u32 place) {
    return (u64(word) * plan.places + place) / MASK_ROWS;
}

// Which of the 32 taps from `32 * word` on any of the MASK_ROWS places around `place` has.
inline __device__ u32 tap_mask(const Plan& plan, u32 word, u32 place) {
    return __ldg(plan.tap_masks + mask_index(plan, word, place));
}

inline __device__ u32 warp_or(u32 bits) {
#if __CUDA_ARCH__ >= 800
    return __reduce_or_sync(ALL_LANES, bits);
#else
    return warp_reduce(bits, [](u32 a, u32 b) { return a | b; });
#endif
}
