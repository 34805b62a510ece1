// Rows are read in chunks of 16 bytes.

constexpr u32 CHUNK = CHUNK_BYTES / sizeof(Value);

struct alignas(CHUNK_BYTES) Chunk {
    Value values[CHUNK];
};

// A bias and a norm, for one channel of a result.
struct alignas(2 * sizeof(Sum)) Rescaling {
    Sum scale, shift;
};

// Where a chunk lies in its line of a tile.
inline __device__ u32 swizzled(u32 line, u32 chunk, u32 line_chunks) {
    return chunk ^ line * line_chunks / 8 % line_chunks;
}

// Rounds the sums from `first` on, and stores those that lie before `end`.
inline __device__ void store_sums(const Sum (&sums)[CHUNK], Value* row, u32 first, u32 end) {
    Chunk chunk;
#pragma unroll
    for (u32 i = 0; i < CHUNK; ++i) chunk.values[i] = Value(sums[i]);
    if (end % CHUNK == 0) {
        if (first < end) *reinterpret_cast<uint4*>(row + first) = reinterpret_cast<uint4&>(chunk);
        return;
    }
#pragma unroll
    for (u32 i = 0; i < CHUNK; ++i) {
        if (first + i < end) row[first + i] = chunk.values[i];
    }
}

inline __device__ Chunk load_chunk(const Chunk* chunk) {
    const uint4 bits = __ldg(reinterpret_cast<const uint4*>(chunk));
    return reinterpret_cast<const Chunk&>(bits);
}

// Tensor cores cut an f32 down to TF32, which shrinks every product. This rounds it, as cuBLAS
// does. Hopper has one instruction for that. Before it, half of the last place that is kept is
// added, and the cutting is left to the tensor cores.
inline __device__ u32 rounded_for_tf32(u32 bits) {
    const f32 value = __uint_as_float(bits);
#if __CUDA_ARCH__ >= 900
    asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
    return bits;
#else
    return isfinite(value) ? bits + 0x1000 : bits;
#endif
}
