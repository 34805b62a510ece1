// Rows are read in chunks of 16 bytes.

constexpr u32 CHUNK = CHUNK_BYTES / sizeof(Value);

template <u32 LEN>
struct alignas(LEN * sizeof(Value)) Values {
    Value values[LEN];
};

using Chunk = Values<CHUNK>;

// What moves so many bytes in one instruction.
template <u32 BYTES>
struct alignas(BYTES) Bits {
    u32 words[BYTES / 4];
};
template <>
struct Bits<2> {
    u16 word;
};

// A bias and a norm, for one channel of a result.
struct alignas(2 * sizeof(Sum)) Rescaling {
    Sum scale, shift;
};

// Where a chunk lies in its line of a tile.
inline __device__ u32 swizzled(u32 line, u32 chunk, u32 line_chunks) {
    return chunk ^ line * line_chunks / 8 % line_chunks;
}

template <u32 PIECE, u32 LEN>
__device__ void store_pieces(const Values<LEN>& values, Value* row, u32 first, u32 end) {
    using Piece = Bits<PIECE * sizeof(Value)>;
#pragma unroll
    for (u32 i = 0; i < LEN; i += PIECE) {
        if (first + i < end)
            *reinterpret_cast<Piece*>(row + first + i) =
                reinterpret_cast<const Piece&>(values.values[i]);
    }
}

// Rounds the sums from `first` on, and stores those that lie before `end`.
template <u32 LEN>
__device__ void store_sums(const Sum (&sums)[LEN], Value* row, u32 first, u32 end) {
    Values<LEN> values;
#pragma unroll
    for (u32 i = 0; i < LEN; ++i) values.values[i] = Value(sums[i]);
    if (end % LEN == 0) return store_pieces<LEN>(values, row, first, end);
    if (LEN == 8 && end % 4 == 0) return store_pieces<LEN / 2>(values, row, first, end);
    store_pieces<1>(values, row, first, end);
}

template <u32 LEN>
__device__ Values<LEN> load_values(const Values<LEN>* values) {
    const auto bits = *reinterpret_cast<const Bits<sizeof(Values<LEN>)>*>(values);
    return reinterpret_cast<const Values<LEN>&>(bits);
}

inline __device__ Chunk load_chunk(const Chunk* chunk) {
    const uint4 bits = __ldg(reinterpret_cast<const uint4*>(chunk));
    return reinterpret_cast<const Chunk&>(bits);
}

// Tensor cores cut an f32 down to TF32, which shrinks every product. This adds half of the last
// place that they keep, so that they round, as cuBLAS does.
inline __device__ u32 nudged_for_tf32(f32 value) {
    const f32 power = __uint_as_float(__float_as_uint(value) & 0xff800000);
    return __float_as_uint(fmaf(power, 0x1p-11f, value));
}

// Hopper has one instruction for that.
inline __device__ u32 rounded_for_tf32(u32 bits) {
#if __CUDA_ARCH__ >= 900
    asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
    return bits;
#else
    return nudged_for_tf32(__uint_as_float(bits));
#endif
}

// Rows are copied as they are, so those for TF32 are rounded once they are in registers.
inline __device__ uint4 rounded(uint4 m) {
    if (!SAME_TYPE<Value, f32>) return m;
    return {rounded_for_tf32(m.x), rounded_for_tf32(m.y), rounded_for_tf32(m.z),
            rounded_for_tf32(m.w)};
}
