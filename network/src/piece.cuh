// A piece is PIECE values of one row, which one instruction moves.

struct alignas(PIECE * sizeof(Value)) Piece {
    Value values[PIECE];

    __device__ Sum operator[](u32 i) const { return values[i]; }
};

inline __device__ Piece load_piece(const u8* array, u64 index) {
    if constexpr (PIECE == 1) return reinterpret_cast<const Piece*>(array)[index];
    const uint4 bits = __ldg(reinterpret_cast<const uint4*>(array) + index);
    return reinterpret_cast<const Piece&>(bits);
}

// Rounds the sums, and stores them.
inline __device__ void store_piece(u8* array, u64 index, const Sum (&sums)[PIECE]) {
    Piece piece;
#pragma unroll
    for (u32 i = 0; i < PIECE; ++i) piece.values[i] = Value(sums[i]);
    if constexpr (PIECE == 1) {
        reinterpret_cast<Piece*>(array)[index] = piece;
    } else {
        reinterpret_cast<uint4*>(array)[index] = reinterpret_cast<const uint4&>(piece);
    }
}
