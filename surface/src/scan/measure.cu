// The distance of a cell's centre from a scan. A thread owns a cell, and counts in voxels.
//
// It is the mean distance from the planes of the nearest points. Their weights fall to 0 at the
// last one, so the field does not jump where that changes.

using Position = Array<Real, 3>;

KERNEL pick_points(const u8* points, const u32* rows, u32 len, u8* picked) {
    if (thread_index() < len)
        reinterpret_cast<Position*>(picked)[thread_index()] =
            reinterpret_cast<const Position*>(points)[rows[thread_index()]];
}

inline __device__ float3 unit_or_zero(float3 vector) {
    const f32 inverse = rsqrtf(dot(vector, vector));
    return isfinite(inverse) ? vector * inverse : splat(0);
}

KERNEL measure_cells(Job job, f32* distances, u8* is_kept, u8* is_far) {
    const u64 cell = thread_index();
    if (cell >= job.cells) return;
    const Reach reach = job.reaches[member_holding(job.members, cell)];
    const Position centre = reinterpret_cast<const Position*>(job.centres)[cell];
    const i64* rows = job.nearest + cell * NEIGHBORS;
    const f32 unit = reach.voxel_size;

    // From each neighbour to the centre, the nearest first.
    float3 ways[NEIGHBORS];
    u32 count = 0;
    f32 farthest = 0;
#pragma unroll
    for (u32 i = 0; i < NEIGHBORS; ++i) {
        ways[i] = {};
        if (rows[i] < 0) continue;
        const Position point = reinterpret_cast<const Position*>(job.points)[rows[i]];
        ways[i] = float3{f32(centre[0] - point[0]), f32(centre[1] - point[1]),
                         f32(centre[2] - point[2])} *
                  (1 / unit);
        farthest = dot(ways[i], ways[i]), ++count;
    }
    const f32 nearest = dot(ways[0], ways[0]), falloff = 1 / fmaxf(farthest - nearest, 1.2e-38f);
    f32 total = 0, distance = 0, closest = 3e38f;
    float3 normal = {};
#pragma unroll
    for (u32 i = 0; i < NEIGHBORS; ++i) {
        if (i >= count) continue;
        const float3 own = unit_or_zero(xyz(job.normals[rows[i]]));
        const f32 rest = __saturatef(1 - (dot(ways[i], ways[i]) - nearest) * falloff),
                  weight = rest * rest, above = dot(ways[i], own);
        total += weight, distance += weight * above, normal = normal + own * weight;
        closest = fminf(closest, fabsf(above));
    }
    distance /= total;
    distances[cell] = fminf(fmaxf(distance * unit, -reach.half_width), reach.half_width);
    // By a sharp edge the planes disagree, and their mean changes faster than a distance can.
    closest = fminf(closest, fabsf(distance));
    const bool is_near = count > 0 && closest * unit <= reach.half_width + reach.slack;
    const f32 limit = hypotf(reach.across_gaps + unit, reach.half_width);
    if (reach.slack > 0) {
        is_kept[cell] = is_near && sqrtf(nearest) * unit <= limit + reach.slack;
        return;
    }
    const f32 gap = sqrtf(fmaxf(nearest - distance * distance, 0)) * unit;
    const bool is_stray =
        count < NEIGHBORS || sqrtf(farthest) * unit > 2 * limit || most(abs(normal)) == 0;
    is_kept[cell] = is_near && gap <= reach.across_gaps && !is_stray;
    is_far[cell] = gap > reach.past_edges;
}
