// Each point's distance to the anchors so far, for large members. Along the tree's curve, 32 points
// make a bucket, 32 buckets a group, and 32 groups a region, so that a warp reads any one's parts
// at once. A bucket's farthest point is its champion. A warp owns a bucket, a group or a region.

static_assert(FAN == WARP, "a lane reads each part of a bucket, a group or a region");

// The start's distance: negative, and of a greater magnitude than any other.
constexpr i32 START_BITS = -1;
constexpr u32 SIGN = 1u << 31;

// An anchor, and the distance within which it can be the nearest.
struct alignas(16) Ball {
    float3 centre;
    f32 reach;

    __device__ bool holds(float3 point) const { return squared_distance(point, centre) < reach; }
    __device__ bool touches(const Box& box) const { return box.distance_to(centre) < reach; }
    __device__ bool touches(const Bounds& bounds) const {
        return touches(Box{vector(bounds.min), vector(bounds.max)});
    }

    // Called by the whole warp.
    __device__ Ball of_lane(u32 lane) const {
        const auto theirs = [&](f32 own) { return __shfl_sync(ALL_LANES, own, lane); };
        return {{theirs(centre.x), theirs(centre.y), theirs(centre.z)}, theirs(reach)};
    }
};

static_assert(sizeof(Ball) == sizeof(*Bucketed::fresh));

inline __device__ u32 warp_number() { return thread_index() / WARP; }
inline __device__ u32 warp_count() { return thread_count() / WARP; }
inline __device__ u32 first_bucket(const Bucketed& field, u32 member) {
    return first_row(field.groups, member) * WARP;
}

// The anchors that a member gains in one round. It gains at most one from each bucket.
inline __device__ Ball* fresh_anchors(const Bucketed& field, u32 member) {
    return reinterpret_cast<Ball*>(field.fresh) + first_bucket(field, member);
}

// This lane's point of a bucket.
struct Resident {
    Packed point = {{}, NO_INDEX};
    f32 distance = PICKED;

    __device__ Resident(const Bucketed& field, const Bounds& bucket) {
        if (lane_index() >= bucket.rows) return;
        point = field.points[bucket.first_row + lane_index()];
        distance = field.distances[bucket.first_row + lane_index()];
    }
};

// Stores the distances and their champion, and returns the bits of its distance.
inline __device__ i32 elect(const Bucketed& field, u32 bucket, u32 member, const Bounds& bounds,
                            const Resident& resident) {
    const u32 lane = lane_index();
    if (lane < bounds.rows) field.distances[bounds.first_row + lane] = resident.distance;
    const i32 farthest = warp_max(bits_of(resident.distance));
    const u32 index = bits_of(resident.distance) == farthest ? resident.point.index : NO_INDEX;
    if (lane == first_lane(__ballot_sync(ALL_LANES, index == warp_min(index)))) {
        const f32 distance = farthest < 0 ? PICKED : resident.distance;
        field.champions[bucket] = {resident.point.position, distance, index, member, lane, false};
    }
    return farthest;
}

// A bucket's box. One across a jump of the curve is near most anchors, and can be cut in two there.
struct Outline {
    Box parts[2];
    bool is_cut = false;

    __device__ u32 lanes_near(const Ball& ball) const {
        return __ballot_sync(ALL_LANES,
                             ball.touches(parts[0]) || (is_cut && ball.touches(parts[1])));
    }

    // Called by the whole warp, with each lane's point.
    __device__ void cut(bool exists, float3 at) {
        const auto before = [](f32 own) { return __shfl_up_sync(ALL_LANES, own, 1); };
        const u32 step = bits_of(squared_distance(at, {before(at.x), before(at.y), before(at.z)}));
        const u32 jump = warp_max(exists ? step / WARP * WARP + lane_index() : 0) % WARP;
#pragma unroll
        for (u32 i = 0; i < 2; ++i) {
            const bool belongs = exists && (lane_index() >= jump) == i;
            parts[i] = (belongs ? Box{at, at} : Box::empty()).joined_across_warp();
        }
        is_cut = true;
    }
};

// Retires the champion if it was picked, and lowers the distances to `anchors`. Returns as `elect`.
// A point that was farther than an anchor keeps its distance, since that anchor may not be wanted
// in the end.
inline __device__ i32 update_bucket(const Bucketed& field, u32 bucket, const Champion& champion,
                                    const Ball* anchors, u32 len) {
    const Bounds bounds = field.bucket_bounds[bucket];
    Resident resident(field, bounds);
    const i32 before = bits_of(resident.distance);
    if (champion.is_picked && lane_index() == champion.lane) {
        resident.distance = __uint_as_float(before | SIGN);
    }
    const auto load = [&](u32 first) {
        return first + lane_index() < len ? anchors[first + lane_index()] : Ball{};
    };
    const float3 own = vector(resident.point.position);
    Outline outline = {{{vector(bounds.min), vector(bounds.max)}}};
    Ball next = load(0);
    for (u32 first = 0; first < len; first += WARP) {
        Ball ball = next;
        next = load(first + WARP);
        ball.reach = fminf(ball.reach, champion.distance);
        u32 near = outline.lanes_near(ball);
        if (!outline.is_cut && len - first > WARP && __popc(near) > WARP / 4) {
            outline.cut(lane_index() < bounds.rows, own);
            near = outline.lanes_near(ball);
        }
        // Two at a time hide the shuffles. Any ball that makes up the pair does no harm.
        while (near != 0) {
#pragma unroll
            for (u32 i = 0; i < 2; ++i, near &= near - 1) {
                const Ball anchor = ball.of_lane(first_lane(near));
                const f32 distance = squared_distance(own, anchor.centre);
                if (distance < resident.distance && __int_as_float(before) <= anchor.reach)
                    resident.distance = distance;
            }
        }
    }
    if (!__any_sync(ALL_LANES, bits_of(resident.distance) != before))
        return bits_of(champion.distance);
    return elect(field, bucket, champion.member, bounds, resident);
}

// All buckets of a group report in the same round, which outranks what the group had.
inline __device__ void report_to_group(const Bucketed& field, u32 bucket, u32 round, i32 farthest) {
    if (lane_index() > 0) return;
    atomicMax(&field.group_states[bucket / WARP].farthest, u64(round) << 32 | max(farthest, 0));
}

inline __device__ void store_bounds(Bounds* bounds, Box box, u32 first_row = 0, u32 rows = 0) {
    box = box.joined_across_warp();
    if (lane_index() > 0) return;
    *bounds = {
        {box.low.x, box.low.y, box.low.z}, first_row, {box.high.x, box.high.y, box.high.z}, rows};
}

// Starts the field off with each member's first anchor.
KERNEL fill_buckets(DeviceJob job, Bucketed field, const u64* starts) {
    const u32 bucket = warp_number();
    if (bucket >= field.buckets) return;
    const u32 member = member_holding(field.groups, bucket / WARP),
              start = start_of(job, starts, member);
    const u32 end = first_row(job.points.members, member + 1);
    const u32 first =
        first_row(job.points.members, member) + (bucket - first_bucket(field, member)) * WARP;
    const Bounds places = {{}, first, {}, min(end - min(first, end), WARP)};

    Resident resident(field, {});
    Box box = Box::empty();
    if (lane_index() < places.rows) {
        resident.point = field.points[first + lane_index()];
        const float3 position = vector(resident.point.position);
        resident.distance =
            fminf(squared_distance(position, point_in(job, member, start)), infinity());
        if (resident.point.index == start) resident.distance = __int_as_float(START_BITS);
        box = {position, position};
    }
    store_bounds(field.bucket_bounds + bucket, box, first, places.rows);
    report_to_group(field, bucket, 0, elect(field, bucket, member, places, resident));
}

KERNEL join_bounds(const Bounds* parts, u32 len, Bounds* wholes) {
    if (warp_number() * WARP >= len) return;
    Box box = Box::empty();
    if (thread_index() < len)
        box = {vector(parts[thread_index()].min), vector(parts[thread_index()].max)};
    store_bounds(wholes + warp_number(), box);
}
