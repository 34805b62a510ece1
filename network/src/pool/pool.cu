// Pooling over a plan, and its adjoint. Both gather, so neither needs atomics. A thread owns one
// piece of one place.

// The neighbours that a thread asks for before it uses the first.
constexpr u32 IN_FLIGHT = 4;

// Calls `use(neighbour, its piece)` in the order of the taps.
template <class Use>
__device__ void for_each_neighbor(const Job& job, u32 place, u64 piece, Use use) {
    for (u32 word = 0; 32 * word < job.plan.taps; ++word) {
        for (u32 left = tap_mask(job.plan, word, place); left != 0;) {
            i32 rows[IN_FLIGHT];
            Piece values[IN_FLIGHT];
#pragma unroll
            for (u32 i = 0; i < IN_FLIGHT; ++i, left &= left - 1)
                rows[i] =
                    left ? neighbor_at(job.plan, 32 * word + __ffs(left) - 1, place) : NO_NEIGHBOR;
#pragma unroll
            for (u32 i = 0; i < IN_FLIGHT; ++i) {
                if (rows[i] != NO_NEIGHBOR)
                    values[i] = load_piece(job.values, rows[i] * job.pieces + piece);
            }
#pragma unroll
            for (u32 i = 0; i < IN_FLIGHT; ++i) {
                if (rows[i] != NO_NEIGHBOR) use(rows[i], values[i]);
            }
        }
    }
}

KERNEL reduce_sources(__grid_constant__ const Job job, i32* record) {
    const u64 place = thread_index() / job.pieces, piece = thread_index() % job.pieces;
    if (place >= job.plan.rows) return;
    Sum own[PIECE] = {};
    Array<i32, PIECE> winners;
    for (i32& winner : winners.items) winner = NO_NEIGHBOR;
    i32 count = 0;
    for_each_neighbor(job, place, piece, [&](i32 source, const Piece& values) {
#pragma unroll
        for (u32 i = 0; i < PIECE; ++i) {
            if (!IS_MAX) {
                own[i] += values[i];
            } else if (count == 0 || values[i] > own[i] || (isnan(values[i]) && !isnan(own[i]))) {
                own[i] = values[i];
                winners[i] = source;
            }
        }
        ++count;
    });

    const u64 row = row_at(job.plan, place), index = row * job.pieces + piece;
    if (IS_MAX) reinterpret_cast<Array<i32, PIECE>*>(record)[index] = winners;
    if (IS_MEAN) {
        if (piece == 0) record[row] = count;
        for (Sum& sum : own) sum /= max(count, 1);
    }
    store_piece(job.result, index, own);
}

KERNEL spread_targets(__grid_constant__ const Job job, const i32* record) {
    const u64 place = thread_index() / job.pieces, piece = thread_index() % job.pieces;
    if (place >= job.plan.rows) return;
    const i32 row = row_at(job.plan, place);
    Sum own[PIECE] = {};
    for_each_neighbor(job, place, piece, [&](i32 target, const Piece& values) {
#pragma unroll
        for (u32 i = 0; i < PIECE; ++i) {
            if (IS_MEAN) {
                own[i] += values[i] / max(record[target], 1);
            } else if (!IS_MAX || record[(target * job.pieces + piece) * PIECE + i] == row) {
                own[i] += values[i];
            }
        }
    });
    store_piece(job.result, row * job.pieces + piece, own);
}
