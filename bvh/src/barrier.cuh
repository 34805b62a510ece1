// A barrier for all threads of a cooperative launch. `arrivals` must start at zero.
struct GridBarrier {
    u32* arrivals;
    u32 expected = 0;

    __device__ void wait() {
        expected += gridDim.x;
        __syncthreads();
        if (threadIdx.x == 0) {
            __threadfence();
            atomicAdd(arrivals, 1);
            while (i32(load_shared_by_blocks(arrivals) - expected) < 0) {
            }
            __threadfence();
        }
        __syncthreads();
    }
};

// What another block has written since this kernel started, 16 bytes at a time.
template <class T>
__device__ T load_from_other_block(const T* stored) {
    uint4 pieces[sizeof(T) / sizeof(uint4)];
#pragma unroll
    for (u32 i = 0; i < sizeof(T) / sizeof(uint4); ++i)
        pieces[i] = __ldcg(reinterpret_cast<const uint4*>(stored) + i);
    return reinterpret_cast<const T&>(pieces);
}
