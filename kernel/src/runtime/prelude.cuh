// What every program starts with: Rust's names for numbers, and sums across a warp or a block.
// Blocks are one-dimensional, and a whole number of warps.

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using f32 = float;
using f64 = double;

#define KERNEL extern "C" __global__ void

constexpr u32 WARP = 32;
constexpr u32 ALL_LANES = 0xffffffff;

// Rust's [T; N].
template <class T, int N>
struct Array {
    T items[N];

    __device__ T& operator[](u32 i) { return items[i]; }
    __device__ const T& operator[](u32 i) const { return items[i]; }
};

template <class A, class B>
constexpr bool SAME_TYPE = false;
template <class A>
constexpr bool SAME_TYPE<A, A> = true;

inline __device__ u64 thread_index() { return u64(blockIdx.x) * blockDim.x + threadIdx.x; }
inline __device__ u64 thread_count() { return u64(gridDim.x) * blockDim.x; }
inline __device__ u32 lane_index() { return threadIdx.x % WARP; }
inline __device__ u32 warp_index() { return threadIdx.x / WARP; }

// Reads and writes that go past the multiprocessor's cache, for values that blocks share.
template <class T>
__device__ T load_shared_by_blocks(const T* address) {
    return *static_cast<const volatile T*>(address);
}

// The first step of a kernel whose launch is `overlapping`.
inline __device__ void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

template <class T>
__device__ void store_shared_by_blocks(T* address, T value) {
    *static_cast<volatile T*>(address) = value;
}

template <class T, class Combine>
__device__ T warp_reduce(T value, Combine combine) {
#pragma unroll
    for (u32 distance = WARP / 2; distance > 0; distance /= 2) {
        value = combine(value, __shfl_xor_sync(ALL_LANES, value, distance));
    }
    return value;
}

template <class T>
__device__ T warp_sum(T value) {
    return warp_reduce(value, [](T a, T b) { return a + b; });
}

template <class T>
__device__ T warp_min(T value) {
    return warp_reduce(value, [](T a, T b) { return min(a, b); });
}

template <class T>
__device__ T warp_max(T value) {
    return warp_reduce(value, [](T a, T b) { return max(a, b); });
}

#if __CUDA_ARCH__ >= 800
inline __device__ u32 warp_sum(u32 value) { return __reduce_add_sync(ALL_LANES, value); }
inline __device__ u32 warp_min(u32 value) { return __reduce_min_sync(ALL_LANES, value); }
inline __device__ u32 warp_max(u32 value) { return __reduce_max_sync(ALL_LANES, value); }
inline __device__ i32 warp_min(i32 value) { return __reduce_min_sync(ALL_LANES, value); }
inline __device__ i32 warp_max(i32 value) { return __reduce_max_sync(ALL_LANES, value); }
#endif

template <class T>
__device__ T warp_inclusive_sum(T value) {
#pragma unroll
    for (u32 distance = 1; distance < WARP; distance *= 2) {
        const T below = __shfl_up_sync(ALL_LANES, value, distance);
        if (lane_index() >= distance) value += below;
    }
    return value;
}

template <class T>
struct PrefixSum {
    T before;
    T total;
};

// Every thread of the block must call this. It is a barrier.
template <class T>
__device__ PrefixSum<T> block_prefix_sum(T value) {
    __shared__ T warp_totals[WARP];
    const T through = warp_inclusive_sum(value);
    __syncthreads();
    if (lane_index() == WARP - 1) warp_totals[warp_index()] = through;
    __syncthreads();
    const T total = lane_index() < blockDim.x / WARP ? warp_totals[lane_index()] : 0;
    const T earlier_warps = warp_sum(lane_index() < warp_index() ? total : T(0));
    return {earlier_warps + through - value, warp_sum(total)};
}

// The last index in [0, count) at which `start_of`, which never decreases, is at most `value`.
template <class T, class StartOf>
__device__ u32 last_start_at_or_before(T value, u32 count, StartOf start_of) {
    u32 first = 0;
    while (count > 1) {
        const u32 half = count / 2;
        if (start_of(first + half) <= value) first += half;
        count -= half;
    }
    return first;
}

// True in the one block that finishes last of `blocks`, which then sees what all have written.
// `finished` must start at zero. Every thread of the block must call this.
inline __device__ bool is_last_block(u32* finished, u32 blocks) {
    __threadfence();
    __syncthreads();
    const bool last = __syncthreads_or(threadIdx.x == 0 && atomicAdd(finished, 1) == blocks - 1);
    __threadfence();
    return last;
}
