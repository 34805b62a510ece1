// Long lists. A warp owns a query, and its lanes hold the list between them, sorted. Hopeful points
// wait in shared memory until there is one for each lane, and are then merged in by a bitonic
// network.

constexpr u32 PLACES = ROUNDS * WARP;
// A subtree of up to so many points is scanned whole, or of this share of all scanned so far: where
// boxes rule little out, asking them costs more than it saves.
constexpr u32 MOST_SCANNED = 64, SCANNED_SHARE = 4, FIRST_SCANNED = 4096;
// In a long scan, a lane reads so many points at once.
constexpr u32 READ_AHEAD = 8;

// Orders this lane's candidate with that of the lane `distance` away, as a bitwise difference.
__device__ Candidate exchanged(Candidate own, u32 distance, bool keeps_lesser) {
    const Candidate other = of_lane(own, lane_index() ^ distance);
    return (other < own) == keeps_lesser ? other : own;
}

__device__ Candidate sorted_downward(Candidate own) {
#pragma unroll
    for (u32 run = 2; run <= WARP; run *= 2) {
        own = exchanged(own, run - 1, lane_index() & run / 2);
#pragma unroll
        for (u32 distance = run / 4; distance > 0; distance /= 2)
            own = exchanged(own, distance, lane_index() & distance);
    }
    return own;
}

struct WarpSearch {
    const DeviceTree& tree;
    const Query& query;
    Candidate* waiting;
    Candidate last;
    u32 waiting_len = 0, scanned = 0;
    // Place `WARP * round + lane`. For k below PLACES, the first hold zeros that nothing displaces.
    Candidate places[ROUNDS];

    __device__ Candidate bound() const { return last; }
    __device__ Candidate least_in(const Child& child) const {
        return least_in_box(child, query.position);
    }

    // Takes in up to one waiting point for each lane.
    __device__ void merge() {
        __syncwarp();
        const u32 taken = min(waiting_len, WARP);
        waiting_len -= taken;
        const Candidate own = lane_index() < taken ? waiting[waiting_len + lane_index()] : last;
        __syncwarp();

        // The better of each pair are the best of both, and rise and then fall.
        places[ROUNDS - 1] = lesser(places[ROUNDS - 1], sorted_downward(own));
        sort_bitonic<ROUNDS, ROUNDS / 2>(places);
#pragma unroll
        for (u32 distance = WARP / 2; distance > 0; distance /= 2) {
#pragma unroll
            for (Candidate& place : places)
                place = exchanged(place, distance, !(lane_index() & distance));
        }
        last = of_lane(places[ROUNDS - 1], WARP - 1);
    }

    __device__ u32 most_to_scan() const {
        return scanned < FIRST_SCANNED ? MOST_SCANNED : scanned / SCANNED_SHARE;
    }

    __device__ bool has_hopeful(u32 first) const {
        Real least = infinity();
#pragma unroll
        for (u32 i = 0; i < READ_AHEAD; ++i) {
            const Packed point = load_constant(tree.packed + first + WARP * i + lane_index());
            least = fmin(least, squared_distance(query.position, vector(point.position)));
        }
        return __any_sync(ALL_LANES, least <= distance_of(last));
    }

    __device__ void scan(u32 first, u32 count) {
        constexpr u32 RUN = READ_AHEAD * WARP;
        scanned += count;
        for (u32 next = 0; next < count; next += WARP) {
            while (next % RUN == 0 && count - next > RUN && !has_hopeful(first + next)) next += RUN;
            const u32 at = next + lane_index();
            const Packed point = load_constant(tree.packed + first + min(at, count - 1));
            const Candidate found =
                candidate(squared_distance(query.position, vector(point.position)), point.index);
            const bool is_hopeful = at < count && found < last && point.index != query.excluded;
            const u32 hopeful = __ballot_sync(ALL_LANES, is_hopeful);
            if (is_hopeful)
                waiting[waiting_len + __popc(hopeful & ((1u << lane_index()) - 1))] = found;
            waiting_len += __popc(hopeful);
            if (waiting_len >= WARP) merge();
        }
    }
};

__device__ void answer(const Asking& asking, const Request& request, u32 turn) {
    __shared__ Candidate waiting[THREADS / WARP][2 * WARP];
    const Query query(asking, turn);
    const u32 unused = PLACES - request.k;
    WarpSearch search = {asking.tree, query, waiting[warp_index()], first_bound(request)};
#pragma unroll
    for (u32 round = 0; round < ROUNDS; ++round)
        search.places[round] = WARP * round + lane_index() < unused ? Candidate{} : search.last;
    if (query.is_asked) walk_by_warp(asking.tree, query.member, search);
    if (search.waiting_len > 0) search.merge();

#pragma unroll
    for (u32 round = 0; round < ROUNDS; ++round) {
        const u32 place = WARP * round + lane_index();
        if (place >= unused) store_place(request, query.row, place - unused, search.places[round]);
    }
}

KERNEL __launch_bounds__(THREADS)
    find_nearest(__grid_constant__ const Asking asking, __grid_constant__ const Request request) {
    const u32 len = request.takes_hard ? count_of(request.hard) : asking.queries.rows;
    for (u64 at = thread_index() / WARP; at < len; at += thread_count() / WARP)
        answer(asking, request, request.takes_hard ? request.hard.turns[at] : at);
}
