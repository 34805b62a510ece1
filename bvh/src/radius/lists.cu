// From hits in the tree's order to lists in the order of their indices.

constexpr u32 DIGITS = 1 << DIGIT_BITS;

// Ends the offsets at the last query that fits, and marks the places after that as unused. A thread
// owns every so many entries.
KERNEL close_lists(u32 rows, Request request, Listing listing) {
    const auto start_of = [&](u32 row) { return request.starts[row]; };
    const u64 end = end_of_fitting(request.starts, rows, listing.capacity);
    if (thread_index() == 0) *listing.needed = start_of(rows);
    for (u64 row = thread_index(); row <= rows; row += thread_count())
        listing.offsets[row] = min(start_of(row), end);
    for (u64 place = end + thread_index(); place < listing.capacity; place += thread_count()) {
        listing.indices[place] = -1;
        if (listing.squared_distances) listing.squared_distances[place] = infinity();
    }
}

// Where a query's neighbours go.
struct List {
    u64 start = 0;
    u32 len = 0, first_point = 0;
    Vector3 centre = {};

    static __device__ List of_turn(const Asking& asking, const Listing& listing, u64 turn) {
        const Query query(asking, turn);
        if (!query.is_asked) return {};
        const u64 start = listing.offsets[query.row];
        return {start, u32(listing.offsets[query.row + 1] - start),
                first_row(asking.members, query.member), centre_of(asking, query)};
    }

    // Called by the whole warp.
    __device__ List of_lane(const Listing& listing, u32 lane) const {
        const auto theirs = [&](auto own) { return __shfl_sync(ALL_LANES, own, lane); };
        List list = {theirs(start), theirs(len), theirs(first_point)};
        if (listing.squared_distances)
            list.centre = {theirs(centre.x), theirs(centre.y), theirs(centre.z)};
        return list;
    }

    __device__ void store(const Asking& asking, const Listing& listing, u32 place,
                          u32 index) const {
        listing.indices[start + place] = listing.packs ? first_point + index : index;
        if (!listing.squared_distances) return;
        const Points points = {asking.tree.coordinates, {}, 0, asking.queries.dimensions};
        listing.squared_distances[start + place] =
            Metric(asking.tree).between(centre, point_at(points, first_point + index));
    }
};

// Each thread sorts its query's notes, and then its warp writes one list at a time.
KERNEL __launch_bounds__(THREADS)
    sort_short_lists(__grid_constant__ const Asking asking, Request request, Listing listing) {
    __shared__ u32 sorted[THREADS / WARP][WARP][MOST_NOTED + 1];
    List own = List::of_turn(asking, listing, thread_index());
    if (!is_noted(request, own.len)) own.len = 0;
    u32 indices[MOST_NOTED];
#pragma unroll
    for (u32 first = 0; first < MOST_NOTED; first += 4) {
        const uint4 four =
            first < own.len ? __ldcs(own_notes(request) + first / 4 * WARP) : uint4{};
#pragma unroll
        for (u32 i = 0; i < 4; ++i)
            indices[first + i] =
                first + i < own.len ? reinterpret_cast<const u32*>(&four)[i] : NO_INDEX;
    }
    sort_registers<MOST_NOTED>(indices);
#pragma unroll
    for (u32 i = 0; i < MOST_NOTED; ++i) sorted[warp_index()][lane_index()][i] = indices[i];
    __syncwarp();

    for (u32 lane = 0; lane < WARP; ++lane) {
        const List list = own.of_lane(listing, lane);
#pragma unroll
        for (u32 first = 0; first < MOST_NOTED; first += WARP) {
            const u32 place = first + lane_index();
            if (place < list.len)
                list.store(asking, listing, place, sorted[warp_index()][lane][place]);
        }
    }
}

// One stable pass of a radix sort.
__device__ void sort_by_digit(const u32* from, u32* to, u32 len, u32 shift, u32* places) {
    for (u32 digit = lane_index(); digit < DIGITS; digit += WARP) places[digit] = 0;
    __syncwarp();
    for (u32 at = lane_index(); at < len; at += WARP)
        atomicAdd(places + (from[at] >> shift) % DIGITS, 1);
    __syncwarp();
    for (u32 digit = lane_index(), before = 0; digit < DIGITS; digit += WARP) {
        const u32 count = places[digit], through = before + warp_inclusive_sum(count);
        places[digit] = through - count;
        before = __shfl_sync(ALL_LANES, through, WARP - 1);
    }
    __syncwarp();
    for (u32 first = 0; first < len; first += WARP) {
        const bool exists = first + lane_index() < len;
        const u32 index = exists ? from[first + lane_index()] : 0,
                  digit = (index >> shift) % DIGITS;
        const u32 peers = __match_any_sync(ALL_LANES, exists ? digit : DIGITS);
        const u32 rank = __popc(peers & ((1u << lane_index()) - 1)), place = places[digit] + rank;
        __syncwarp();
        if (exists) to[place] = index;
        if (exists && rank == 0) places[digit] = place + __popc(peers);
        __syncwarp();
    }
}

// A warp owns `turns_each` turns. Each lane looks one of them up, and then all sort each long one.
KERNEL __launch_bounds__(THREADS)
    sort_long_lists(__grid_constant__ const Asking asking, Request request, Listing listing,
                    u32 turns_each) {
    __shared__ u32 places[THREADS / WARP][DIGITS];
    const u64 turn = thread_index() / WARP * turns_each + lane_index();
    const List own = List::of_turn(asking, listing, lane_index() < turns_each ? turn : ~0ull);
    for (u32 lanes = __ballot_sync(ALL_LANES, !is_noted(request, own.len)); lanes;
         lanes &= lanes - 1) {
        const List list = own.of_lane(listing, __ffs(lanes) - 1);
        const auto half = [&](u32 left) { return half_of(listing, list.start, list.len, left); };
        for (u32 left = listing.passes; left > 0; --left) {
            const u32 shift = (listing.passes - left) * DIGIT_BITS;
            sort_by_digit(half(left), half(left - 1), list.len, shift, places[warp_index()]);
        }
        // Widening from the front overwrites only what has been read.
        for (u32 first = 0; first < list.len; first += WARP) {
            const u32 at = first + lane_index(), index = at < list.len ? half(0)[at] : 0;
            __syncwarp();
            if (at < list.len) list.store(asking, listing, at, index);
        }
    }
}
