// The voxels around each point, WIDTH along each axis, and their weights. A thread owns a point,
// except in `add_background`.
//
// A *part* of a result is the value (0), or its derivative along the axis `part - 1`.

constexpr u32 TAPS = WIDTH * WIDTH * WIDTH;

// A word for each tap of each of a block's points. An odd pitch spreads a tap over all banks.
using Table = u32[THREADS][TAPS | 1];

inline __device__ u32 step_of(u32 tap, u32 axis) {
    return (axis == 0 ? tap / WIDTH / WIDTH : axis == 1 ? tap / WIDTH : tap) % WIDTH;
}

// The voxels around one point.
struct Footprint {
    // Of each tap.
    u32* rows;
    // Along each axis: from 0 to 1, how far the point has moved on from the first tap.
    f64 fraction[3], per_size[3];
    // One over the sum of the weights that count, and that sum's derivatives by two parts.
    f64 inverse_total = 1, totals[4][4] = {};

    __device__ Footprint(const Directory& batch, const Rows& points, u64 point, bool normalizes,
                         u32* rows, u32* alarm)
        : rows(rows) {
        const u32 member = member_of_row(points, point);
        const Frame& frame = frame_of(points, member);
        Array<i64, 3> first;
#pragma unroll
        for (u32 axis = 0; axis < 3; ++axis) {
            const bool is_padding = points.live && point >= *points.live;
            const f64 world = is_padding ? FAR_AWAY : coordinate_of(points, point, axis);
            if (!isfinite(world)) raise(alarm);
            const f64 position = to_index(frame, world, axis) - (WIDTH - 2) / 2.0;
            // This takes a NaN out of range too.
            first[axis] = fmin(fmax(floor(position), 2.0 * I32_MIN), 2.0 * I32_MAX);
            fraction[axis] = rint((position - floor(position)) * FRACTIONS) / FRACTIONS;
            per_size[axis] = 1 / frame.voxel_size[axis];
        }
        find_rows(Tree(batch, member), first);
        if (normalizes) add_weights();
    }

    // Nearly all points have their taps under one lower node.
    __device__ void find_rows(const Tree& tree, const Array<i64, 3>& first) {
        constexpr u32 LOG2 = LEAF_LOG2 + LOWER_LOG2;
        const auto fits = [](i64 at) { return at == i32(at); };
        const Coord start = {i32(first[0]), i32(first[1]), i32(first[2])};
        bool is_under_one = true;
#pragma unroll
        for (u32 axis = 0; axis < 3; ++axis)
            is_under_one &= fits(first[axis]) && start[axis] % (1u << LOG2) <= (1u << LOG2) - WIDTH;
        if (is_under_one) {
            const LowerNode* lower = tree.find_lower(start >> LOG2);
#pragma unroll
            for (u32 tap = 0; tap < TAPS; ++tap) {
                const Coord voxel =
                    start + Coord{i32(step_of(tap, 0)), i32(step_of(tap, 1)), i32(step_of(tap, 2))};
                rows[tap] = tree.row_in(child_of(lower, voxel >> LEAF_LOG2), voxel);
            }
            return;
        }
#pragma unroll 4
        for (u32 tap = 0; tap < TAPS; ++tap) {
            const i64 x = first[0] + step_of(tap, 0), y = first[1] + step_of(tap, 1),
                      z = first[2] + step_of(tap, 2);
            const bool exists = fits(x) && fits(y) && fits(z);
            rows[tap] = exists ? tree.find_row({i32(x), i32(y), i32(z)}) : NO_ROW;
        }
    }

    // A tap's weight along one axis, derived `order` times.
    __device__ f64 factor(u32 tap, u32 axis, u32 order) const {
        const u32 step = step_of(tap, axis);
        const f64 per = per_size[axis], sign = step == 0 ? -1 : 1;
        const f64 nearness = step == 0 ? 1 - fraction[axis] : fraction[axis];
        if (WIDTH == 2) return order == 0 ? nearness : order == 1 ? sign * per : 0;
        if (step == 1) {
            const f64 apart = fraction[axis] - 0.5;
            return order == 0 ? 0.75 - apart * apart : -2 * per * (order == 1 ? apart : per);
        }
        return order == 0 ? nearness * nearness / 2 : per * (order == 1 ? sign * nearness : per);
    }

    // A tap's weight before it is normalized, derived by two parts.
    __device__ f64 plain_weight(u32 tap, u32 a, u32 b) const {
        const auto along = [&](u32 axis) {
            return factor(tap, axis, (a == axis + 1) + (b == axis + 1));
        };
        return along(0) * along(1) * along(2);
    }

    // The compiler drops the sums that a kernel does not use.
    __device__ void add_weights() {
#pragma unroll
        for (u32 tap = 0; tap < TAPS; ++tap) {
            if (rows[tap] == NO_ROW) continue;
#pragma unroll
            for (u32 i = 0; i < 16; ++i) totals[i / 4][i % 4] += plain_weight(tap, i / 4, i % 4);
        }
        inverse_total = totals[0][0] > 0 ? 1 / totals[0][0] : 0;
    }

    // By the quotient rule.
    __device__ f64 weight(u32 tap, u32 part) const {
        const f64 value = plain_weight(tap, 0, 0) * inverse_total;
        if (part == 0) return value;
        return (plain_weight(tap, 0, part) - value * totals[0][part]) * inverse_total;
    }

    // The derivative of `weight(tap, part)` along an axis.
    __device__ f64 slope(u32 tap, u32 part, u32 axis) const {
        const u32 by = axis + 1;
        if (part == 0) return weight(tap, by);
        return (plain_weight(tap, part, by) - weight(tap, part) * totals[0][by] -
                weight(tap, by) * totals[0][part] - weight(tap, 0) * totals[part][by]) *
               inverse_total;
    }
};

// Copies the warp's part of a table to the `pitch` words that each of its points has.
__device__ void store_table(const Table& table, u64 points, u32* to, u32 pitch) {
    const u64 first = thread_index() - lane_index();
    __syncwarp();
#pragma unroll 3
    for (u32 round = 0; round < TAPS; ++round) {
        const u32 at = round * WARP + lane_index(), point = at / TAPS, tap = at % TAPS;
        if (first + point < points)
            to[(first + point) * pitch + tap] = table[warp_index() * WARP + point][tap];
    }
    __syncwarp();
}

KERNEL __launch_bounds__(THREADS, 6)
    weigh_taps(Directory batch, __grid_constant__ const Rows points, u32 normalizes, u32* rows,
               f32* weights, u32* alarm) {
    __shared__ Table table;
    u32* own = table[threadIdx.x];
    const Footprint around(batch, points, min(thread_index(), points.end - 1), normalizes, own,
                           alarm);
    store_table(table, points.end, rows, TAPS);
#pragma unroll
    for (u32 part = 0; part < PARTS; ++part) {
#pragma unroll
        for (u32 tap = 0; tap < TAPS; ++tap) own[tap] = __float_as_uint(around.weight(tap, part));
        store_table(table, points.end, reinterpret_cast<u32*>(weights) + part * TAPS, PARTS * TAPS);
    }
}

// A thread owns a number of the result.
KERNEL add_background(const u32* rows, const f32* weights, f32 background, u64 channels, u64 len,
                      f32* sampled) {
    if (thread_index() >= len) return;
    const u64 at = thread_index() / channels;
    u32 missing = 0;
    f32 share = 0;
    for (u32 tap = 0; tap < TAPS; ++tap) {
        if (rows[at / PARTS * TAPS + tap] == NO_ROW) ++missing, share += weights[at * TAPS + tap];
    }
    if (missing > 0)
        sampled[thread_index()] += background * (missing == TAPS ? at % PARTS == 0 : share);
}

KERNEL __launch_bounds__(THREADS)
    point_gradients(Directory batch, __grid_constant__ const Rows points, u32 normalizes,
                    const f32* features, f32 background, const f32* upstream, u64 channels,
                    Array<f32, 3>* gradients, u32* alarm) {
    __shared__ Table table;
    const u64 point = thread_index();
    if (point >= points.end) return;
    const Footprint around(batch, points, point, normalizes, table[threadIdx.x], alarm);
    f64 sums[3] = {};
#pragma unroll
    for (u32 part = 0; part < PARTS; ++part) {
        const f32* given = upstream + (point * PARTS + part) * channels;
        // The weights add up to a constant, so taking the background from every value changes
        // nothing.
        f64 of_background = 0;
        for (u64 c = 0; background != 0 && c < channels; ++c)
            of_background += f64(given[c]) * background;
#pragma unroll(WIDTH == 2 ? TAPS : 1)
        for (u32 tap = 0; tap < TAPS; ++tap) {
            const u32 row = around.rows[tap];
            if (row == NO_ROW) continue;
            const f64 dot = dot_rows(given, features + row * channels, channels) - of_background;
#pragma unroll
            for (u32 axis = 0; axis < 3; ++axis) sums[axis] += dot * around.slope(tap, part, axis);
        }
    }
    gradients[point] = {f32(sums[0]), f32(sums[1]), f32(sums[2])};
}
