// Exact sampling, many anchors at a time.
//
// A point's *rank* is its distance to the nearest anchor, with ties going to the lower index, and a
// bucket's *champion* is its point of the highest rank.
//
// Ranks only fall, so the sequence of anchors is in descending order of the rank that each has when
// it is picked. Call the open ball around a point, out to its nearest anchor, its ball. If no point
// in there outranks it, then no anchor that comes before it can be in there either, and its rank is
// final. And it changes no distance outside its ball, since at its turn none is greater than its
// own. So each round settles all such champions at once, in any part of the member, and a sort by
// rank puts them in order afterwards.
//
// To approximate, a champion looks for rivals only in the inner part of its ball. More settle in
// each round, and some of them nearer to each other than their ranks say. A lattice has so few
// distances that this would cost its covering radius a whole step, so it is sampled exactly.
//
// A histogram of the settled distances gives a *floor*: a distance under which no point can be
// among those wanted. The rounds end when one settles nothing.
//
// A round has two phases, with a barrier of the whole grid after each:
//   1. A champion that settles puts its ball in the inbox of every group of buckets that the ball
//      touches, and in its member's list of fresh anchors.
//   2. Each bucket lowers its distances by the balls in its group's inbox or, if that overflowed,
//      by the member's whole list.
// The counters of mail come in pairs, chosen by `round % 2`, so that phase 2 can clear the next
// round's while other warps still read this round's.

constexpr u32 BIN_SHIFT = 31 - BIN_BITS;
constexpr u32 BINS_PER_LANE = (1 << BIN_BITS) / WARP;

// Tries `test(lane)` for each lane that has `wanted`, until it holds.
template <class Test>
__device__ bool any_lane(bool wanted, Test test) {
    for (u32 lanes = __ballot_sync(ALL_LANES, wanted); lanes; lanes &= lanes - 1) {
        if (test(first_lane(lanes))) return true;
    }
    return false;
}

// For each region that `ball` touches, tries `test(group, is_touched)` with a group for each lane.
template <class Test>
__device__ bool any_region(const Bucketed& field, u32 member, const Ball& ball, Test test) {
    const u32 first = first_row(field.groups, member), end = first_row(field.groups, member + 1);
    for (u32 base = first / WARP; base * WARP < end; base += WARP) {
        const u32 region = base + lane_index();
        const auto test_groups = [&](u32 lane) {
            const u32 group = (base + lane) * WARP + lane_index();
            return test(group,
                        group >= first && group < end && ball.touches(field.group_bounds[group]));
        };
        if (any_lane(region * WARP < end && ball.touches(field.region_bounds[region]), test_groups))
            return true;
    }
    return false;
}

// A champion that asks to be settled.
struct Candidate {
    // Where it must have no rival.
    Ball ball;
    i64 rank;

    __device__ bool loses_to(const Array<f32, 3>& position, f32 distance, u32 index) const {
        return __any_sync(ALL_LANES,
                          rank_of(distance, index) > rank && ball.holds(vector(position)));
    }

    __device__ bool loses_in_group(const Bucketed& field, u32 group) const {
        const Champion rival = field.champions[group * WARP + lane_index()];
        const Bounds bounds = field.bucket_bounds[group * WARP + lane_index()];
        if (loses_to(rival.position, rival.distance, rival.index)) return true;
        u32 lanes = __ballot_sync(
            ALL_LANES, ball.touches(bounds) && rank_of(rival.distance, rival.index) > rank);
        const auto next_resident = [&] {
            const u32 first = __shfl_sync(ALL_LANES, bounds.first_row, first_lane(lanes));
            const u32 rows = __shfl_sync(ALL_LANES, bounds.rows, first_lane(lanes));
            const Resident resident(field, {{}, first, {}, lanes ? rows : 0});
            lanes &= lanes - 1;
            return resident;
        };
        // Each bucket is a trip to the L2 cache, so two are read at once.
        while (lanes != 0) {
            const Resident two[] = {next_resident(), next_resident()};
#pragma unroll
            for (const Resident& resident : two) {
                if (loses_to(resident.point.position, resident.distance, resident.point.index))
                    return true;
            }
        }
        return false;
    }

    __device__ bool loses_anywhere(const Bucketed& field, u32 member) const {
        return any_region(field, member, ball, [&](u32 group, bool is_near) {
            const bool may_win =
                is_near && i32(field.group_states[group].farthest) >= i32(rank >> 32);
            return any_lane(may_win, [&](u32 lane) {
                return loses_in_group(field, group - lane_index() + lane);
            });
        });
    }
};

__device__ Tally& tally_of(const Bucketed& field, const Rounds& rounds, u32 member) {
    return rounds.tallies[first_row(field.groups, member) / GROUPS_PER_TALLY];
}

__device__ Ball* inbox_of(const Rounds& rounds, u32 group) {
    return reinterpret_cast<Ball*>(rounds.inboxes) + u64(group) * INBOX;
}

// Whether a quarter of the lanes' points are equally far from their nearest, or half of them nearly
// so. Random points hardly ever are. Those within the ball count as the point itself.
__device__ bool is_regular(const Ball& own) {
    f32 nearest = infinity();
    for (u32 lane = 0; lane < WARP; ++lane) {
        const f32 distance = squared_distance(own.centre, own.of_lane(lane).centre);
        if (distance > own.reach) nearest = fminf(nearest, distance);
    }
    u32 equal = 0, alike = 0;
    for (u32 lane = 0; lane < WARP; ++lane) {
        const f32 difference = fabsf(__shfl_sync(ALL_LANES, nearest, lane) - nearest);
        equal += difference < nearest / 200, alike += difference < nearest / 10;
    }
    return __any_sync(ALL_LANES, equal >= WARP / 4 || alike >= WARP / 2);
}

// A warp owns a group, and looks at the points from its start on. A lattice may be one of small
// clumps, so it also looks at about as many as four anchors will have.
KERNEL count_regular(DeviceJob job, Bucketed field, Rounds rounds) {
    const u32 bucket = warp_number() * WARP;
    if (bucket >= field.buckets) return;
    const u32 member = field.champions[bucket].member,
              first = field.bucket_bounds[bucket].first_row,
              end = first_row(job.points.members, member + 1);
    const u32 stride = rows_in(job.points.members, member) / rows_in(job.anchors, member) / 8 + 1;
    if (first + u64(WARP) * stride > end) return;
    const auto own = [&](u32 stride) {
        return vector(field.points[first + lane_index() * stride].position);
    };
    const Ball wide = {own(stride)};
    // Points that are so many lanes apart are not of one clump.
    const f32 apart =
        warp_min(squared_distance(wide.centre, wide.of_lane(lane_index() + 12).centre));
    if ((is_regular({own(1), 0}) || is_regular({wide.centre, apart / 16})) && lane_index() == 0)
        atomicAdd(&tally_of(field, rounds, member).regular, 1);
}

// Makes the bucket's champion an anchor if nothing in its ball outranks it, and returns whether so.
__device__ bool try_to_settle(const DeviceJob& job, const Bucketed& field, const Rounds& rounds,
                              u32 bucket, u32 round) {
    const Champion mine = field.champions[bucket];
    const Champion sibling = field.champions[bucket / WARP * WARP + lane_index()];
    const bool is_lenient =
        rounds.share < 1 && rows_in(job.anchors, mine.member) >= LEAST_APPROXIMATED;
    const Ball ball = {vector(mine.position), mine.distance};
    Candidate candidate = {
        {ball.centre, is_lenient ? fmaxf(rounds.share * ball.reach, 1e-45f) : ball.reach},
        rank_of(mine.distance, mine.index)};
    if (!(mine.distance > 0) ||
        candidate.loses_to(sibling.position, sibling.distance, sibling.index))
        return false;
    Tally& tally = tally_of(field, rounds, mine.member);
    if (tally.regular > rows_in(field.groups, mine.member) / 8) candidate.ball = ball;
    const u32 bin = bits_of(mine.distance) >> BIN_SHIFT;
    if (bin < tally.floor || candidate.loses_anywhere(field, mine.member)) return false;

    any_region(field, mine.member, ball, [&](u32 group, bool is_near) {
        const u32 place =
            is_near ? atomicAdd(&field.group_states[group].mail[round % 2], 1) : INBOX;
        if (place < INBOX) inbox_of(rounds, group)[place] = ball;
        return false;
    });
    if (lane_index() > 0) return true;
    fresh_anchors(field, mine.member)[atomicAdd(&tally.fresh[round % 2], 1)] = ball;
    atomicAdd(&tally.histogram[bin], 1);
    field.champions[bucket].is_picked = true;
    return true;
}

__device__ void read_mail(const Bucketed& field, const Rounds& rounds, u32 bucket, u32 round) {
    const u32 group = bucket / WARP;
    const Champion champion = field.champions[bucket];
    u32 len = field.group_states[group].mail[round % 2];
    if (bucket % WARP == 0 && lane_index() == 0)
        field.group_states[group].mail[(round + 1) % 2] = 0;
    if (len == 0 && !champion.is_picked) return;

    const bool has_mail = len > 0, overflowed = len > INBOX;
    if (overflowed) len = tally_of(field, rounds, champion.member).fresh[round % 2];
    const Ball* anchors =
        overflowed ? fresh_anchors(field, champion.member) : inbox_of(rounds, group);
    const i32 farthest = update_bucket(field, bucket, champion, anchors, len);
    if (has_mail) report_to_group(field, bucket, round, farthest);
}

// The floor is the highest bin that, with those above it, holds all the anchors that are wanted.
__device__ void raise_floor(Tally& tally, u32 wanted, u32 round) {
    const u32 fresh = tally.fresh[round % 2], settled = tally.settled + fresh;
    __syncwarp();
    if (lane_index() == 0) tally.settled = settled, tally.fresh[(round + 1) % 2] = 0;
    if (settled < wanted || fresh == 0) return;

    // First each lane sums a run of bins, from the top, and then they share the run that decides.
    u32 top = 1 << BIN_BITS;
    const auto narrow = [&](u32 bins_each, u32 mine) {
        const u32 through = warp_inclusive_sum(mine);
        const u32 lane = first_lane(__ballot_sync(ALL_LANES, through >= wanted));
        top -= lane * bins_each, wanted -= __shfl_sync(ALL_LANES, through - mine, lane);
    };
    static_assert(BINS_PER_LANE == 2 * WARP);
    const uint4* run =
        reinterpret_cast<const uint4*>(&tally.histogram[top - (lane_index() + 1) * BINS_PER_LANE]);
    u32 mine = 0;
#pragma unroll
    for (u32 i = 0; i < BINS_PER_LANE / 4; ++i) mine += run[i].x + run[i].y + run[i].z + run[i].w;
    narrow(BINS_PER_LANE, mine);
    const u32* pair = &tally.histogram[top - 2 * (lane_index() + 1)];
    narrow(2, pair[0] + pair[1]);
    if (lane_index() == 0) tally.floor = top - (tally.histogram[top - 1] >= wanted ? 1 : 2);
}

KERNEL __launch_bounds__(EXACT_THREADS, 1)
    settle_anchors(DeviceJob job, Bucketed field, Rounds rounds) {
    GridBarrier barrier = {&field.control->arrivals};
    for (u32 round = 1;; ++round) {
        bool is_busy = false;
        for (u32 bucket = warp_number(); bucket < field.buckets; bucket += warp_count())
            is_busy |= try_to_settle(job, field, rounds, bucket, round);
        if (__syncthreads_or(is_busy) && threadIdx.x == 0) field.control->last_busy_round = round;
        barrier.wait();
        if (field.control->last_busy_round != round) return;

        // The last warps have the fewest buckets.
        for (u32 member = warp_count() - 1 - warp_number(); member < field.groups.len;
             member += warp_count()) {
            if (rows_in(field.groups, member) == 0) continue;
            raise_floor(tally_of(field, rounds, member), rows_in(job.anchors, member) - 1, round);
        }
        for (u32 bucket = warp_number(); bucket < field.buckets; bucket += warp_count()) {
            read_mail(field, rounds, bucket, round);
        }
        barrier.wait();
    }
}

// A thread owns a point. Keys go in the order of the indices, which a stable sort keeps among ties.
KERNEL key_by_rank(DeviceJob job, Bucketed field, u64* keys, u32* indices) {
    const u32 place = thread_index();
    if (place >= job.points.rows) return;
    const u32 member = member_holding(job.points.members, place), index = field.points[place].index;
    const u32 row = first_row(job.points.members, member) + index;
    const u32 bits = rows_in(field.groups, member) ? bits_of(field.distances[place]) : 0;
    keys[row] = u64(member) << 31 | (~bits & ~SIGN);
    indices[row] = index;
}

// A thread owns an anchor.
KERNEL take_highest(DeviceJob job, const u32* sorted, i64* indices) {
    const u32 anchor = thread_index();
    if (anchor >= job.anchor_count) return;
    const u32 member = member_holding(job.anchors, anchor),
              number = anchor - first_row(job.anchors, member);
    indices[anchor] = sorted[first_row(job.points.members, member) + number];
}
