// Longer lists. Hopeful points wait in shared memory, and when some lane has enough, all lanes
// merge theirs in at once.

constexpr u32 BATCH = 2 * LEAF_POINTS;
constexpr u32 ENOUGH = 16;
static_assert(BATCH <= PLACES && PLACES <= 64 && ENOUGH <= BATCH);

// Place by place, so that the lanes of a warp meet in no bank however many each has.
__shared__ Candidate waiting[ENOUGH + 2 * LEAF_POINTS - 2][THREADS];

struct Merging : LaneSearch {
    using LaneSearch::LaneSearch;
    u32 waiting_len = 0;

    __device__ void scan(u32 first, u32 count) {
        for (u32 next = 0; next < count; next += 4) {
            Candidate found[4];
#pragma unroll
            for (u32 i = 0; i < 4; ++i) found[i] = candidate_at(first + min(next + i, count - 1));
#pragma unroll
            for (u32 i = 0; i < 4; ++i) {
                if (next + i < count && found[i] < bound() && index_of(found[i]) != query.excluded)
                    waiting[waiting_len++][threadIdx.x] = found[i];
            }
        }
    }

    __device__ void merge() {
        const u32 taken = min(waiting_len, BATCH);
        waiting_len -= taken;
        Candidate batch[BATCH];
#pragma unroll
        for (u32 i = 0; i < BATCH; ++i)
            batch[i] = i < taken ? waiting[waiting_len + i][threadIdx.x] : bound();
        sort_registers<BATCH>(batch);
        // The better of each pair are the best of both, and rise and then fall.
#pragma unroll
        for (u32 i = 0; i < BATCH; ++i)
            places[PLACES - 1 - i] = lesser(places[PLACES - 1 - i], batch[i]);
        sort_bitonic<PLACES, 32>(places);
    }

    __device__ void settle(u32 lanes) {
        if (__any_sync(lanes, waiting_len >= ENOUGH)) merge();
    }
};

KERNEL __launch_bounds__(THREADS)
    find_nearest(__grid_constant__ const Asking asking, Request request) {
    const Query query(asking, thread_index());
    Merging search(asking.tree, query, request);
    if (query.is_asked) walk_by_lane(asking.tree, query.member, search, hard_of(request));
    __syncwarp();
    search.merge();
    if (thread_index() < asking.queries.rows) finish(asking, search, request);
}
