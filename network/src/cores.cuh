// The instructions that feed and drive tensor cores. Rows move in chunks of 16 bytes. Sums come in
// blocks of 16 x 8, of which a lane holds the rows `quad()` and 8 below, and the columns
// `2 * lane_in_quad()` and the next.

inline __device__ u32 quad() { return lane_index() / 4; }
inline __device__ u32 lane_in_quad() { return lane_index() % 4; }

// A place in shared memory is in bytes from here.
extern __shared__ __align__(1024) u8 stages[];

inline __device__ u32 shared_address(u32 place) { return __cvta_generic_to_shared(stages) + place; }

// Four matrices of eight chunks, as tensor cores take them from registers. Each lane names a chunk.
template <bool IS_TRANSPOSED>
__device__ uint4 load_matrices(u32 place) {
    uint4 m;
    if constexpr (IS_TRANSPOSED) {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
                     : "r"(shared_address(place)));
    } else {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
                     : "r"(shared_address(place)));
    }
    return m;
}

// Copies a chunk, or zeros unless it `exists`. Turing has to wait for it.
inline __device__ void start_copy(u32 place, const void* from, bool exists) {
    if constexpr (IS_TURING) {
        *reinterpret_cast<uint4*>(stages + place) =
            exists ? __ldg(static_cast<const uint4*>(from)) : uint4{};
    } else {
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(place)),
                     "l"(from), "r"(exists ? 16 : 0));
    }
}

// The same for one value of 4, 8 or 16 bytes.
template <class T>
__device__ void start_small_copy(u32 place, const T* from, bool exists) {
    if constexpr (IS_TURING) {
        *reinterpret_cast<T*>(stages + place) = exists ? *from : T{};
    } else {
        asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(shared_address(place)),
                     "l"(from), "n"(sizeof(T)), "r"(exists ? u32(sizeof(T)) : 0));
    }
}

// Makes a set of the copies that this thread has started since the last one.
inline __device__ void commit_copies() {
    if constexpr (!IS_TURING) asm volatile("cp.async.commit_group;");
}

// Waits for all but this thread's latest few sets.
template <u32 PENDING>
__device__ void await_copies() {
    if constexpr (!IS_TURING) asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

// Adds to a lane's four sums of one block, over two chunks. Turing's instruction takes one.
inline __device__ void multiply_block(f32* block, uint4 a, u32 b_low, u32 b_high) {
#define BLOCK "+f"(block[0]), "+f"(block[1]), "+f"(block[2]), "+f"(block[3])
#define MMA(shape, type) "mma.sync.aligned." shape ".row.col.f32." type "." type ".f32 "
#define WHOLE(shape, type)                                                                 \
    asm(MMA(shape, type) "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
        : BLOCK                                                                            \
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b_low), "r"(b_high))
#define HALF(a_top, a_bottom, b)                                                    \
    asm(MMA("m16n8k8", "f16") "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};" \
        : BLOCK                                                                     \
        : "r"(a_top), "r"(a_bottom), "r"(b))
    if constexpr (IS_TURING) {
        HALF(a.x, a.y, b_low);
        HALF(a.z, a.w, b_high);
    } else if constexpr (SAME_TYPE<Value, f16>) {
        WHOLE("m16n8k16", "f16");
    } else if constexpr (SAME_TYPE<Value, bf16>) {
        WHOLE("m16n8k16", "bf16");
    } else {
        WHOLE("m16n8k8", "tf32");
    }
}
