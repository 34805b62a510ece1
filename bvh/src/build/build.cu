// Sorts each sample's points along a Morton curve, cuts the curve into leaves, and joins those from
// the bottom up, each to the neighbour with the more similar key (Apetrei, 2014).
//
// In every window of 8 points, the cut falls where the curve takes its longest step. That fixes the
// number of leaves beforehand, and yet gives them the tight boxes of a split in space.

constexpr u32 NOBODY = 0xffffffff;
// A box this much wider than the middle half of the points is taken to be stretched by outliers.
constexpr f32 OUTLIER_RATIO = 64;

// A warp owns a sample, and judges its bulk from 32 of its points.
KERNEL frame_samples(DeviceTree tree, Points points) {
    const u64 sample = thread_index() / WARP;
    if (sample >= points.samples.len) return;
    const u64 rows = rows_in(points.samples, sample);
    if (rows == 0) {
        if (lane_index() == 0) tree.roots[sample] = {LEAF};
        return;
    }

    // One from each 32nd, but not evenly, which could fall in step with a scanner's lines.
    const u64 place = (u64(lane_index()) << 32 | lane_index() * 0x9e3779b9u) >> 5;
    const float3 point = point_at(points, first_row(points.samples, sample) + (place * rows >> 32));
    const f32 position[] = {point.x, point.y, point.z};
    Array<f32, 3> middle, median;
    f32 whole = 0, half = 0;
#pragma unroll
    for (u32 axis = 0; axis < 3; ++axis) {
        const f32 mine = isfinite(position[axis]) ? position[axis] : 0;
        u32 rank = 0;
#pragma unroll 4
        for (u32 lane = 0; lane < WARP; ++lane) {
            const f32 other = __shfl_sync(ALL_LANES, mine, lane);
            rank += other < mine || (other == mine && lane < lane_index());
        }
        const auto ranked = [&](u32 wanted) {
            return __shfl_sync(ALL_LANES, mine,
                               __ffs(__ballot_sync(ALL_LANES, rank == wanted)) - 1);
        };
        middle[axis] = ranked(0) / 2 + ranked(WARP - 1) / 2;
        median[axis] = ranked(WARP / 2);
        whole = fmaxf(whole, ranked(WARP - 1) - ranked(0));
        half = fmaxf(half, ranked(WARP * 3 / 4) - ranked(WARP / 4));
    }
    const bool stretched = half > 0 && whole > OUTLIER_RATIO * half;
    const f32 radius = stretched ? 4 * half : whole > 0 ? whole : 1;
    if (lane_index() == 0) tree.roots[sample] = {LEAF, stretched ? median : middle, 1 / radius};
}

// A thread owns a point.
KERNEL key_points(DeviceTree tree, Points points, u64* keys, u32* rows, u32* alarm) {
    const u64 row = thread_index();
    if (row >= points.rows) return;
    const float3 point = point_at(points, row);
    if (!is_finite(point)) raise(alarm);
    keys[row] = key_of(tree, sample_of(points.samples, row), point);
    rows[row] = row;
    f32* copy = tree.coordinates + row * points.dimensions;
    copy[0] = point.x, copy[1] = point.y;
    if (points.dimensions == 3) copy[2] = point.z;
}

struct Slot {
    u32 sample, leaf, leaves;

    __device__ Slot(const Members& samples, u32 slot) {
        sample = last_start_at_or_before(slot, samples.len,
                                         [&](u32 i) { return first_slot(samples, i); });
        leaf = slot - first_slot(samples, sample);
        leaves = leaves_in(samples, sample);
    }
};

// A thread owns a place on the curve, and a leaf's slot if there are that many.
KERNEL pack_and_cut(DeviceTree tree, Points points, const u64* keys, const u32* rows,
                    u32* leaf_starts, u32* arrivals) {
    const u64 at = thread_index();
    if (at < points.rows) {
        const u32 row = rows[at];
        const float3 point = point_at(points, row);
        tree.packed[at] = {{point.x, point.y, point.z},
                           row - first_row(points.samples, sample_of(points.samples, at))};
    }
    if (at >= tree.slots) return;
    const auto [sample, leaf, leaves] = Slot(points.samples, at);
    if (leaf >= leaves) return;

    const u32 last = first_row(points.samples, sample) + leaf * LEAF_POINTS;
    u32 start = last;
    u64 longest_step = 0;
    for (u32 back = 0; leaf > 0 && back < LEAF_POINTS; ++back) {
        const u64 step = keys[last - back] ^ keys[last - back - 1];
        if (step > longest_step) longest_step = step, start = last - back;
    }
    leaf_starts[at] = start;
    tree.leaf_keys[at] = keys[start];
    arrivals[at] = NOBODY;
}

__device__ Child joined(Child a, const Child& b) {
#pragma unroll
    for (u32 axis = 0; axis < 3; ++axis) {
        a.min[axis] = fminf(a.min[axis], b.min[axis]);
        a.max[axis] = fmaxf(a.max[axis], b.max[axis]);
    }
    a.least_index = min(a.least_index, b.least_index);
    return a;
}

// A thread owns a leaf, and climbs for as long as it is the second to arrive at a node. Node i
// stands between the leaves i and i + 1.
KERNEL join_leaves(DeviceTree tree, Points points, const u32* leaf_starts, u32* arrivals) {
    const u32 slot = thread_index();
    if (slot >= tree.slots) return;
    const auto [sample, leaf, leaves] = Slot(points.samples, slot);
    if (leaf >= leaves) return;
    const u32 lowest = slot - leaf, highest = lowest + leaves - 1, start = leaf_starts[slot];
    const u32 end = slot == highest ? first_row(points.samples, sample + 1) : leaf_starts[slot + 1];

    const auto around = [](Packed point) {
        return Child{point.position, 0, point.position, point.index};
    };
    Child child = around(tree.packed[start]);
    for (u32 at = start + 1; at < end; ++at) child = joined(child, around(tree.packed[at]));
    child.link = LEAF | start << COUNT_BITS | (end - start);

    // Equal keys are told apart by their slots, which keeps their subtree balanced.
    const auto is_closer = [&](u32 a, u32 b) {
        const u64 gap_a = tree.leaf_keys[a] ^ tree.leaf_keys[a + 1],
                  gap_b = tree.leaf_keys[b] ^ tree.leaf_keys[b + 1];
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

        const uint4* pieces = reinterpret_cast<const uint4*>(&tree.nodes[node][is_left]);
        const uint4 sibling[] = {__ldcg(pieces), __ldcg(pieces + 1)};
        child = joined(child, reinterpret_cast<const Child&>(sibling));
        child.link = node;
        (is_left ? last : first) = far_end;
    }
    tree.roots[sample].link = child.link;
}
