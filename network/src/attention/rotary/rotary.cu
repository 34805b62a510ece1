// Rotary positions. A thread owns a few pairs of channels of one row. It finds their angles once,
// and goes through all heads.

constexpr u32 OWNED = PIECE > 1 ? PIECE : 2;

inline __device__ void sin_and_cos(f32 turns, f32& sin, f32& cos) {
    sincospif(2 * turns, &sin, &cos);
}
inline __device__ void sin_and_cos(f64 turns, f64& sin, f64& cos) {
    sincospi(2 * turns, &sin, &cos);
}

KERNEL turn_pairs(__grid_constant__ const Job job) {
    const u32 threads_each = (job.width + OWNED - 1) / OWNED, pairs_each = job.width / 6;
    const u64 row = thread_index() / threads_each;
    const u32 first = thread_index() % threads_each * OWNED;
    if (row >= job.rows) return;

    Sum sin[OWNED / 2], cos[OWNED / 2];
    bool turns[OWNED / 2];
#pragma unroll
    for (u32 i = 0; i < OWNED / 2; ++i) {
        const u32 pair = first / 2 + i, axis = pair / pairs_each;
        turns[i] = axis < 3;
        const f64 angle = job.voxels[row][min(axis, 2)] * job.rates[pair % pairs_each];
        sin_and_cos(Sum(angle - rint(angle)), sin[i], cos[i]);
    }

#pragma unroll
    for (u32 part = 0; part < 3; ++part) {
        const u8* given = job.parts[part].first + row * job.parts[part].step;
        const u64 before = (3 * row + part) * job.heads * (job.width / PIECE);
#pragma unroll 2
        for (u32 head = 0; head < job.heads; ++head) {
            const u32 piece = (head * job.width + first) / PIECE;
            Sum values[OWNED / PIECE][PIECE] = {};
            const auto value = [&](u32 i) -> Sum& { return values[i / PIECE][i % PIECE]; };
            // An odd width ends in half a pair.
            const auto exists = [&](u32 at) { return first + at * PIECE < job.width; };
#pragma unroll
            for (u32 at = 0; at < OWNED / PIECE; ++at) {
                const Piece loaded = exists(at) ? load_piece(given, piece + at) : Piece{};
#pragma unroll
                for (u32 i = 0; i < PIECE; ++i) values[at][i] = loaded[i];
            }
#pragma unroll
            for (u32 i = 0; i < OWNED / 2; ++i) {
                if (part == 2 || !turns[i]) continue;
                const Sum x = value(2 * i), y = value(2 * i + 1);
                value(2 * i) = x * cos[i] - y * sin[i];
                value(2 * i + 1) = x * sin[i] + y * cos[i];
            }
#pragma unroll
            for (u32 at = 0; at < OWNED / PIECE; ++at) {
                if (exists(at)) store_piece(job.result, before + piece + at, values[at]);
            }
        }
    }
}
