// The voxels around each point, WIDTH along each axis.

constexpr u32 TAPS = WIDTH * WIDTH * WIDTH;

struct Tap {
    u32 row = NO_ROW;
    // Along each axis: its weight, and that weight's first and second derivative.
    f32 weights[3], slopes[3], bends[3];

    __device__ Tap(const Directory& batch, const Rows& points, u64 point, u32 tap, u32* alarm) {
        constexpr f64 NUDGE = WIDTH == 2 ? 0 : 0.5;
        const u32 member = member_of_row(points, point),
                  steps[] = {tap / WIDTH / WIDTH, tap / WIDTH % WIDTH, tap % WIDTH};
        const Frame& frame = frame_of(points, member);
        Coord voxel;
        bool fits = tap < TAPS;
#pragma unroll
        for (u32 axis = 0; axis < 3; ++axis) {
            const f64 world = coordinate_of(points, point, axis);
            if (!isfinite(world)) raise(alarm);
            const f64 position = to_index(frame, world, axis), anchor = floor(position + NUDGE);
            const f64 shift = steps[axis] - 2 * NUDGE, apart = position - anchor - shift;
            fits &= anchor + shift >= I32_MIN && anchor + shift <= I32_MAX;
            voxel[axis] = i32(anchor + shift);
            const f32 sign = steps[axis] == 0 ? -1 : 1, size = frame.voxel_size[axis],
                      rest = 1.5 - fabs(apart);
            const bool is_middle = steps[axis] == 1;
            weights[axis] = WIDTH == 2  ? 1 - fabs(apart)
                            : is_middle ? 0.75 - apart * apart
                                        : rest * rest / 2;
            slopes[axis] = (WIDTH == 2 ? sign : is_middle ? -2 * f32(apart) : sign * rest) / size;
            bends[axis] = WIDTH == 2 ? 0 : (is_middle ? -2 : 1) / size / size;
        }
        if (fits) row = Tree(batch, member).find_row(voxel);
    }

    // Its weight, derived for each of two parts: not for part 0, and else along the axis `part -
    // 1`.
    __device__ f32 weight(u32 part, u32 other_part) const {
        const auto factor = [&](u32 axis) {
            const u32 order = (part == axis + 1) + (other_part == axis + 1);
            return order == 0 ? weights[axis] : order == 1 ? slopes[axis] : bends[axis];
        };
        return factor(0) * factor(1) * factor(2);
    }
};

// A thread owns a tap.
KERNEL weigh_taps(Directory batch, __grid_constant__ const Rows points, u32* rows, f32* weights,
                  u32* alarm) {
    const u64 point = thread_index() / TAPS;
    if (point >= points.end) return;
    const Tap tap(batch, points, point, thread_index() % TAPS, alarm);
    rows[thread_index()] = tap.row;
#pragma unroll
    for (u32 part = 0; part < PARTS; ++part)
        weights[(point * PARTS + part) * TAPS + thread_index() % TAPS] = tap.weight(part, 0);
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

// LANES threads own a point, and each a tap.
KERNEL pull_points(Directory batch, __grid_constant__ const Rows points, const f32* features,
                   f32 background, const f32* upstream, u64 channels, Array<f32, 3>* gradients,
                   u32* alarm) {
    const u64 point = min(thread_index() / LANES, points.end - 1);
    const Tap tap(batch, points, point, thread_index() % LANES, alarm);
    Array<f32, 3> sums = {};
#pragma unroll
    for (u32 part = 0; part < PARTS; ++part) {
        if (tap.row == NO_ROW) break;
        // The weights add up to a constant, so taking the background from every value changes
        // nothing.
        f32 dot = 0;
        for (u64 c = 0; c < channels; ++c)
            dot += upstream[(point * PARTS + part) * channels + c] *
                   (features[tap.row * channels + c] - background);
#pragma unroll
        for (u32 axis = 0; axis < 3; ++axis) sums[axis] += dot * tap.weight(part, axis + 1);
    }
#pragma unroll
    for (u32 axis = 0; axis < 3; ++axis) {
        for (u32 step = 1; step < LANES; step *= 2)
            sums[axis] += __shfl_xor_sync(ALL_LANES, sums[axis], step);
    }
    if (thread_index() == point * LANES) gradients[point] = sums;
}
