// The eight voxels around each point. A thread owns one of them.

struct Corner {
    u32 row = NO_ROW;
    // Along each axis: its weight, and how fast that changes with the point.
    f32 weights[3], slopes[3];

    __device__ Corner(const Directory& batch, const Rows& points, u64 point, u32* alarm) {
        const u32 member = member_of_row(points, point);
        const Frame& frame = frame_of(points, member);
        Coord voxel;
        bool fits = true;
#pragma unroll
        for (u32 axis = 0; axis < 3; ++axis) {
            const f64 world = coordinate_of(points, point, axis);
            if (!isfinite(world)) raise(alarm);
            const bool is_high = threadIdx.x >> (2 - axis) & 1;
            const f64 position = to_index(frame, world, axis), centre = floor(position) + is_high;
            fits &= centre >= I32_MIN && centre <= I32_MAX;
            voxel[axis] = i32(centre);
            weights[axis] = 1 - fabs(position - centre);
            slopes[axis] = (is_high ? 1 : -1) / f32(frame.voxel_size[axis]);
        }
        if (fits) row = Tree(batch, member).find_row(voxel);
    }
};

KERNEL weigh_corners(Directory batch, __grid_constant__ const Rows points, u32* rows, f32* weights,
                     u32* alarm) {
    if (thread_index() / CORNERS >= points.end) return;
    const Corner corner(batch, points, thread_index() / CORNERS, alarm);
    rows[thread_index()] = corner.row;
    weights[thread_index()] = corner.weights[0] * corner.weights[1] * corner.weights[2];
}

KERNEL pull_points(Directory batch, __grid_constant__ const Rows points, const f32* features,
                   const f32* upstream, u64 channels, Array<f32, 3>* gradients, u32* alarm) {
    const u64 point = min(thread_index() / CORNERS, points.end - 1);
    const Corner corner(batch, points, point, alarm);
    f32 dot = 0;
    for (u64 c = 0; corner.row != NO_ROW && c < channels; ++c) {
        dot += upstream[point * channels + c] * features[corner.row * channels + c];
    }
#pragma unroll
    for (u32 axis = 0; axis < 3; ++axis) {
        const f32 slope =
            corner.slopes[axis] * corner.weights[(axis + 1) % 3] * corner.weights[(axis + 2) % 3];
        f32 sum = corner.row == NO_ROW ? 0 : dot * slope;
        for (u32 step = 1; step < CORNERS; step *= 2) sum += __shfl_xor_sync(ALL_LANES, sum, step);
        if (thread_index() == point * CORNERS) gradients[point][axis] = sum;
    }
}
