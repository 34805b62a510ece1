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
