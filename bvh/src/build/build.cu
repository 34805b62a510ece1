// Sorts each member's points along a Morton curve, cuts the curve into leaves, and joins those from
// the bottom up, each to the neighbour with the more similar key (Apetrei, 2014).
//
// In every window of 8 points, the cut falls where the curve takes its longest step. That fixes the
// number of leaves beforehand, and yet gives them the tight boxes of a split in space.
//
// The keys' frame is a guess, and can leave many points with one key. `order_runs` sorts those
// again by their own bits, so a wrong guess costs a little time, and never the tree's quality.

constexpr u32 NOBODY = 0xffffffff;
// A box this much wider than the middle half of the points is taken to be stretched by outliers.
constexpr f32 OUTLIER_RATIO = 64;
// From the frame's centre to its side, in widths of the box, or else of that middle half.
constexpr f32 WHOLE_REACH = 2, HALF_REACH = 8;

// A warp owns a member, and judges its bulk from 32 of its points.
KERNEL frame_members(DeviceTree tree, Points points, Runs* runs) {
    if (thread_index() == 0) *runs = {};
    const u64 member = thread_index() / WARP;
    if (member >= points.members.len) return;
    const u64 rows = rows_in(points.members, member);
    if (rows == 0) {
        if (lane_index() == 0) tree.roots[member] = {LEAF};
        return;
    }

    // One from each 32nd, but not evenly, which could fall in step with a scanner's lines.
    const u64 place = (u64(lane_index()) << 32 | lane_index() * 0x9e3779b9u) >> 5;
    const Vector3 point =
        wrapped(tree, point_at(points, first_row(points.members, member) + (place * rows >> 32)));
    const Real position[] = {point.x, point.y, point.z};
    Array<Real, 3> middle, median;
    Real whole = 0, half = 0;
#pragma unroll
    for (u32 axis = 0; axis < 3; ++axis) {
        const Real mine = isfinite(position[axis]) ? position[axis] : 0;
        u32 rank = 0;
#pragma unroll 4
        for (u32 lane = 0; lane < WARP; ++lane) {
            const Real other = __shfl_sync(ALL_LANES, mine, lane);
            rank += other < mine || (other == mine && lane < lane_index());
        }
        const auto ranked = [&](u32 wanted) {
            return __shfl_sync(ALL_LANES, mine,
                               __ffs(__ballot_sync(ALL_LANES, rank == wanted)) - 1);
        };
        middle[axis] = ranked(0) / 2 + ranked(WARP - 1) / 2;
        median[axis] = ranked(WARP / 2);
        whole = fmax(whole, ranked(WARP - 1) - ranked(0));
        half = fmax(half, ranked(WARP * 3 / 4) - ranked(WARP / 4));
    }
    const bool stretched = half > 0 && whole > OUTLIER_RATIO * half;
    const Real radius = stretched ? HALF_REACH * half : whole > 0 ? WHOLE_REACH * whole : 1;
    if (lane_index() == 0) tree.roots[member] = {LEAF, stretched ? median : middle, 1 / radius};
}

// A thread owns a point.
KERNEL key_points(DeviceTree tree, Points points, u64* keys, u32* rows, u32* alarm) {
    const u64 row = thread_index();
    if (row >= points.rows) return;
    const Vector3 point = wrapped(tree, point_at(points, row));
    if (!is_finite(point)) raise(alarm);
    keys[row] = key_of(tree, member_holding(points.members, row), point);
    rows[row] = row;
    store_point(tree.coordinates, row, points.dimensions, point);
}

struct Slot {
    u32 member, leaf, leaves;

    __device__ Slot(const Members& members, u32 slot) {
        member = last_start_at_or_before(slot, members.len,
                                         [&](u32 i) { return first_slot(members, i); });
        leaf = slot - first_slot(members, member);
        leaves = leaves_in(members, member);
    }
};

// How long a step of the curve is. Within one key, that is `level()`.
template <class Level>
__device__ u64 gap_between(const DeviceTree& tree, u64 from, u64 to, Level level) {
    const bool leaves_the_outside = from << (64 - tree.morton_bits) == 0;
    return from == to ? level() : leaves_the_outside ? ~0ull : (from ^ to) << 16;
}

__device__ u32 level_between(const DeviceTree& tree, u32 from, u32 to) {
    return Parting(tree.packed[from].position, tree.packed[to].position).level;
}

// Finds where a slot's leaf starts. Steps within one key count only if their points are in order.
__device__ void cut(const DeviceTree& tree, const Points& points, const u64* keys, u32 slot,
                    bool are_ordered) {
    const auto [member, leaf, leaves] = Slot(points.members, slot);
    if (leaf >= leaves) return;
    const u32 last = first_row(points.members, member) + leaf * LEAF_POINTS;
    u32 start = last;
    u64 longest_step = 0;
    for (u32 to = last; leaf > 0 && to > last - LEAF_POINTS; --to) {
        const auto level = [&] { return are_ordered ? level_between(tree, to - 1, to) : 0; };
        const u64 step = gap_between(tree, keys[to - 1], keys[to], level);
        if (step > longest_step) longest_step = step, start = to;
    }
    tree.ties[slot].leaf_start = start;
    tree.leaf_keys[slot] = keys[start];
}

// It is true for every place of a long run, and for few others.
__device__ bool may_be_in_long_run(const u64* keys, u32 rows, u32 at) {
    constexpr u32 STEP = LONG_RUN / 2;
    return (at >= STEP && keys[at - STEP] == keys[at]) ||
           (at + STEP < rows && keys[at + STEP] == keys[at]);
}

// A thread owns a place on the curve, and a leaf's slot if there are that many. `points` are the
// tree's copy.
KERNEL pack_and_cut(DeviceTree tree, Points points, const u64* keys, const u32* rows, u32* arrivals,
                    Runs* runs) {
    const u64 at = thread_index();
    if (at < points.rows) {
        const Vector3 point = point_at(points, rows[at]);
        tree.packed[at] = {
            {point.x, point.y, point.z},
            rows[at] - first_row(points.members, member_holding(points.members, at))};
        if (at > 0 && keys[at - 1] == keys[at] && may_be_in_long_run(keys, points.rows, at)) {
            const Vector3 other = point_at(points, rows[at - 1]);
            if (other.x != point.x || other.y != point.y || other.z != point.z)
                runs->need_order = true;
        }
    }
    if (at >= tree.slots) return;
    cut(tree, points, keys, at, false);
    arrivals[at] = NOBODY;
}

// Where the point at a place goes, when its run's sorted parts of `width` are merged in pairs.
__device__ u32 merged_place(const Packed* packed, const u32* starts, u32 rows, u32 at, u32 width) {
    const u32 start = starts[at], offset = at - start;
    const u32 pair = start + (offset & ~(2 * width - 1));
    const bool is_second = offset & width;
    const u32 others = is_second ? pair : pair + width;
    const Array<Real, 3> own = packed[at].position;
    const auto goes_before = [&](u32 other) {
        if (other >= rows) return false;
        const Parting parting(packed[other].position, own);
        return starts[other] == start && (parting.level == 0 ? is_second : parting.is_before);
    };
    u32 before = 0;
    for (u32 step = width / 2; step > 0; step /= 2)
        before += goes_before(others + before + step - 1) ? step : 0;
    return pair + offset % width + before + goes_before(others + before);
}

// Merge-sorts all long runs of equal keys at once, and cuts the leaves anew. Mostly there are none,
// and it does nothing. A thread owns every so many places.
KERNEL __launch_bounds__(RUN_THREADS) order_runs(DeviceTree tree, Points points, const u64* keys,
                                                 u32* starts, Packed* spare, Runs* runs) {
    if (!runs->need_order) return;
    GridBarrier barrier = {&runs->arrivals};
    u32 longest = 0;
    for (u32 at = thread_index(); at < points.rows; at += thread_count()) {
        u32 start = NOBODY;
        if (may_be_in_long_run(keys, points.rows, at)) {
            const auto follows_same = [&](u32 place) { return u32(keys[place - 1] == keys[at]); };
            start = last_start_at_or_before(0u, at + 1, follows_same);
            if (start + LONG_RUN >= points.rows || keys[start + LONG_RUN] != keys[at])
                start = NOBODY;
        }
        starts[at] = start;
        if (start != NOBODY) longest = max(longest, at + 1 - start);
    }
    longest = warp_max(longest);
    if (lane_index() == 0 && longest > 0) atomicMax(&runs->longest, longest);
    barrier.wait();

    longest = load_shared_by_blocks(&runs->longest);
    Packed *from = tree.packed, *to = spare;
    for (u32 width = 1; width < longest || from == spare; width *= 2) {
        for (u32 at = thread_index(); at < points.rows; at += thread_count()) {
            if (starts[at] == NOBODY) continue;
            to[width < longest ? merged_place(from, starts, points.rows, at, width) : at] =
                from[at];
        }
        barrier.wait();
        to = from, from = from == spare ? tree.packed : spare;
    }
    for (u32 slot = thread_index(); slot < tree.slots; slot += thread_count())
        cut(tree, points, keys, slot, true);
}

__device__ Child joined(Child a, const Child& b) {
#pragma unroll
    for (u32 axis = 0; axis < 3; ++axis) {
        a.min[axis] = fmin(a.min[axis], b.min[axis]);
        a.max[axis] = fmax(a.max[axis], b.max[axis]);
    }
    a.least_index = min(a.least_index, b.least_index);
    return a;
}

// A thread owns a leaf, and climbs for as long as it is the second to arrive at a node. Node i
// stands between the leaves i and i + 1.
KERNEL join_leaves(DeviceTree tree, Points points, u32* arrivals) {
    const u32 slot = thread_index();
    if (slot >= tree.slots) return;
    const Slot own(points.members, slot);
    if (own.leaf >= own.leaves) return;
    const u32 member = own.member, lowest = slot - own.leaf, highest = lowest + own.leaves - 1;
    const auto start_of = [&](u32 at) {
        return at > highest ? first_row(points.members, member + 1) : tree.ties[at].leaf_start;
    };
    const u32 start = start_of(slot), end = start_of(slot + 1);

    const auto around = [](Packed point) {
        return Child{point.position, 0, point.position, point.index};
    };
    Child child = around(tree.packed[start]);
    for (u32 at = start + 1; at < end; ++at) child = joined(child, around(tree.packed[at]));
    child.link = LEAF | start << COUNT_BITS | (end - start);

    const auto gap_after = [&](u32 at) {
        const auto level = [&] { return level_between(tree, start_of(at), start_of(at + 1)); };
        return gap_between(tree, tree.leaf_keys[at], tree.leaf_keys[at + 1], level);
    };
    // Equal points are told apart by their slots, which keeps their subtree balanced.
    const auto is_closer = [&](u32 a, u32 b) {
        const u64 gap_a = gap_after(a), gap_b = gap_after(b);
        return gap_a != gap_b ? gap_a < gap_b : (a ^ (a + 1)) < (b ^ (b + 1));
    };
    for (u32 first = slot, last = slot; first > lowest || last < highest;) {
        const bool is_left = first == lowest || (last < highest && is_closer(last, first - 1));
        const u32 node = is_left ? last : first - 1;
        tree.nodes[node][!is_left] = child;
        __threadfence();
        const u32 far_end = atomicExch(arrivals + node, is_left ? first : last);
        if (far_end == NOBODY) return;
        __threadfence();

        const Child sibling = load_from_other_block(&tree.nodes[node][is_left]);
        if (!(child.link & LEAF)) tree.ties[child.link].parent = node;
        if (!(sibling.link & LEAF)) tree.ties[sibling.link].parent = node;
        child = joined(child, sibling);
        child.link = node;
        (is_left ? last : first) = far_end;
        const u32 begin = start_of(first), len = start_of(last + 1) - begin;
        tree.ties[node].span = {begin, begin + len};
        // A search scans two short leaves sooner than it chooses between them.
        if (JOINS_LEAVES && len < 2 * LEAF_POINTS) child.link = LEAF | begin << COUNT_BITS | len;
    }
    tree.roots[member].link = child.link;
}
