// A pool of candidates in the registers of one block, and the step that takes anchors from it.
//
// The pool has a section for each lane, and the threads of that lane in all warps share it. One
// barrier tells every warp the farthest entry of each section. From there all warps decide alike,
// on their own.

static_assert(SECTIONS == WARP);

struct Entry {
    float3 position;
    u32 number;
    f32 distance;

    __device__ Entry of_lane(u32 lane) const {
        const auto get = [&](auto value) { return __shfl_sync(ALL_LANES, value, lane); };
        return {{get(position.x), get(position.y), get(position.z)}, get(number), get(distance)};
    }
};

template <u32 WARPS, u32 SLOTS>
struct Pool {
    float3 positions[SLOTS];
    f32 distances[SLOTS];
    // This thread's entries.
    u32 first, len;
    u32 turn = 0;

    // The caller fills in the slots below `len`.
    __device__ explicit Pool(u32 entries) {
        const u32 section = (entries + SECTIONS - 1) / SECTIONS;
        const u32 end = min(entries, (lane_index() + 1) * section);
        first = lane_index() * section + warp_index() * SLOTS;
        len = min(end - min(first, end), SLOTS);
#pragma unroll
        for (u32 slot = 0; slot < SLOTS; ++slot) positions[slot] = {}, distances[slot] = PICKED;
    }

    // The first of this thread's farthest entries in a range of slots.
    template <u32 FROM, u32 COUNT>
    __device__ Entry farthest() const {
        if constexpr (COUNT == 1) {
            return {positions[FROM], first + FROM, distances[FROM]};
        } else {
            const Entry a = farthest<FROM, COUNT / 2>(),
                        b = farthest<FROM + COUNT / 2, COUNT / 2>();
            return b.distance > a.distance ? b : a;
        }
    }

    // The first of the farthest entries in this lane's section. It is a barrier.
    __device__ Entry champion() {
        __shared__ f32 offered_distances[2][WARPS][WARP];
        __shared__ float4 offered[2][WARPS][WARP];
        const Entry mine = farthest<0, SLOTS>();
        const u32 lane = lane_index();
        turn ^= 1;
        offered_distances[turn][warp_index()][lane] = mine.distance;
        offered[turn][warp_index()][lane] = {mine.position.x, mine.position.y, mine.position.z,
                                             __uint_as_float(mine.number)};
        __syncthreads();
        f32 distance = offered_distances[turn][0][lane];
        u32 winner = 0;
#pragma unroll
        for (u32 warp = 1; warp < WARPS; ++warp) {
            const f32 other = offered_distances[turn][warp][lane];
            if (other > distance) distance = other, winner = warp;
        }
        const float4 best = offered[turn][winner][lane];
        return {{best.x, best.y, best.z}, __float_as_uint(best.w), distance};
    }

    // Calls `claim(slot)` for each entry whose nearest anchor this is from now on.
    template <class Claim>
    __device__ void add(const Entry& anchor, Claim claim) {
#pragma unroll
        for (u32 slot = 0; slot < SLOTS; ++slot) {
            const f32 distance = squared_distance(positions[slot], anchor.position);
            if (distance < distances[slot]) distances[slot] = distance, claim(slot);
        }
        if (anchor.number - first >= len) return;
#pragma unroll
        for (u32 slot = 0; slot < SLOTS; ++slot) {
            if (anchor.number - first == slot) distances[slot] = PICKED, claim(slot);
        }
    }

    // Calls `take(entry)`, which must `add` it, for up to `allowed` anchors, and returns how many.
    // None is nearer than `bound`, which it first sets if that is negative.
    template <class Take>
    __device__ u32 step(const Steps& steps, f32& bound, u32 allowed, Take take) {
        Entry mine = champion();
        const auto leader = [&] {
            const i32 bits = bits_of(mine.distance);
            return mine.of_lane(first_lane(__ballot_sync(ALL_LANES, bits == warp_max(bits))));
        };
        Entry next = leader();
        if (bound < 0) bound = CANDIDATE_SHARE * next.distance;
        if (next.distance < bound) return 0;
        take(next);
        allowed = min(allowed, steps.anchors);
        if (allowed == 1) return 1;

        if (mine.distance < bound) mine.distance = PICKED;
        if (__popc(__ballot_sync(ALL_LANES, mine.distance >= 0)) > steps.candidates) {
            u32 ahead = 0;
#pragma unroll
            for (u32 lane = 0; lane < WARP; ++lane) {
                const i32 other = __shfl_sync(ALL_LANES, bits_of(mine.distance), lane);
                ahead += other + (lane < lane_index()) > bits_of(mine.distance);
            }
            if (ahead >= steps.candidates) mine.distance = PICKED;
        }
        const f32 least = steps.alpha * next.distance;
        for (u32 taken = 1; taken < allowed; ++taken) {
            mine.distance = fminf(mine.distance, squared_distance(mine.position, next.position));
            if (mine.number == next.number) mine.distance = PICKED;
            next = leader();
            if (!(next.distance > least)) return taken;
            take(next);
        }
        return allowed;
    }
};

// How many anchors the next pool may give.
inline __device__ u32 allowance(u32 picked, u32 wanted) {
    return min(wanted - picked, 1 + picked / RAMP);
}
