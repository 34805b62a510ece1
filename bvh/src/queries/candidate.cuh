// A candidate is its squared distance's bits and then its index, so one comparison orders by both.

struct alignas(16) WideCandidate {
    u64 bits;
    u32 index;

    __device__ bool operator<(const WideCandidate& other) const {
        return bits < other.bits || (bits == other.bits && index < other.index);
    }
};

using Candidate = Either<IS_DOUBLE, WideCandidate, u64>::Type;

inline __device__ u64 candidate(f32 squared, u32 index) {
    return u64(word_of(squared)) << 32 | index;
}
inline __device__ WideCandidate candidate(f64 squared, u32 index) {
    return {word_of(squared), index};
}

inline __device__ u32 index_of(u64 found) { return found; }
inline __device__ u32 index_of(WideCandidate found) { return found.index; }

inline __device__ f32 distance_of(u64 found) { return __uint_as_float(found >> 32); }
inline __device__ f64 distance_of(WideCandidate found) { return __longlong_as_double(found.bits); }

inline __device__ u64 of_lane(u64 found, u32 lane) { return __shfl_sync(ALL_LANES, found, lane); }
inline __device__ WideCandidate of_lane(WideCandidate found, u32 lane) {
    return {of_lane(found.bits, lane), __shfl_sync(ALL_LANES, found.index, lane)};
}

// The first 16 bits of the distance, which keep its order.
inline __device__ u32 rough_distance(Candidate found) {
    return word_of(distance_of(found)) >> (8 * sizeof(Word) - 16);
}

template <class T>
__device__ bool is_less(T a, T b) {
    return a < b;
}

// Sorting keeps the integer units busy. Read as f64, candidates without a NaN have the same order,
// and these cards have fast units for that.
#if __CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900 || __CUDA_ARCH__ == 1000
inline __device__ bool is_less(u64 a, u64 b) {
    return __longlong_as_double(a) < __longlong_as_double(b);
}
#endif

inline __device__ Candidate lesser(Candidate a, Candidate b) { return is_less(b, a) ? b : a; }
