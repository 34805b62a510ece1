// What walks down any tree share.

constexpr u32 DONE = 0xffffffff;

// Through the read-only cache, 16 bytes at a time.
template <class T>
__device__ T load_constant(const T* stored) {
    uint4 pieces[sizeof(T) / sizeof(uint4)];
#pragma unroll
    for (u32 i = 0; i < sizeof(T) / sizeof(uint4); ++i)
        pieces[i] = __ldg(reinterpret_cast<const uint4*>(stored) + i);
    return reinterpret_cast<const T&>(pieces);
}

// Lists the thread's query if its walk is not done and there is room, and gives its next link. See
// hard.rs.
inline __device__ u32 hand_over(const Hard& hard, u32 lanes, u32 link) {
    const u32 ticket = link != DONE ? atomicAdd(hard.count, 1) : hard.capacity;
    if (ticket < hard.capacity) hard.turns[ticket] = thread_index();
    __syncwarp(lanes);
    return ticket < hard.capacity ? DONE : link;
}

inline __device__ u32 count_of(const Hard& hard) { return min(*hard.count, hard.capacity); }

// For a search that has no work to do with other lanes.
struct Solitary {
    __device__ void settle(u32) {}
};

// Each lane walks for a query of its own, until all but one in STRAGGLER_SHARE have reached a leaf.
// Those then scan their leaves together, and all that are still walking call `settle(lanes)`.
// A lane that hands its query over ends early.
//
// An atomic within the loop slows most walks by a tenth, so they have the loop twice: before it,
// and after. One that IS_SMALL is a twentieth faster with one.
template <u32 STRAGGLER_SHARE, bool IS_SMALL = false, class Walk, class Search>
__device__ void keep_in_step(Walk& walk, u32 link, Search& search, const Hard& hard = {}) {
    u32 lanes = __activemask();
    // Returns once the lane is done, or after so many rounds.
    const auto go = [&](u32 rounds) {
        for (; rounds > 0; --rounds) {
            lanes = __ballot_sync(lanes, link != DONE);
            if (link == DONE) return;
            const u32 stragglers = __popc(lanes) / STRAGGLER_SHARE;
            while (__popc(__ballot_sync(lanes, !(link & LEAF))) > stragglers) {
                if (!(link & LEAF)) link = walk.step(link);
            }
            const bool is_at_leaf = link & LEAF && link != DONE;
            if (is_at_leaf) search.scan((link & ~LEAF) >> COUNT_BITS, link % (1 << COUNT_BITS));
            search.settle(lanes);
            if (is_at_leaf) link = walk.pop();
        }
    };
    const u32 patience = hard.capacity > 0 ? hard.patience : ~0u;
    if constexpr (IS_SMALL) {
#pragma unroll 1
        for (u32 rounds = patience;; rounds = ~0u) {
            go(rounds);
            if (!(lanes >> lane_index() & 1)) return;
            link = hand_over(hard, lanes, link);
        }
    } else {
        go(patience);
        if (hard.capacity > 0 && lanes >> lane_index() & 1)
            link = hand_over(hard, lanes, link), go(~0u);
    }
}

// The same without votes, which is faster where a step is cheap.
template <class Walk, class Search>
__device__ void go_alone(Walk& walk, u32 link, Search& search) {
    while (link != DONE) {
        while (!(link & LEAF)) link = walk.step(link);
        if (link == DONE) continue;
        search.scan((link & ~LEAF) >> COUNT_BITS, link % (1 << COUNT_BITS));
        link = walk.pop();
    }
}
