// The spacing around each point, by the rules in mod.rs. A thread owns a point, or a sample.

inline __device__ const Position& point_at(const Job& job, u64 row) {
    return reinterpret_cast<const Position*>(job.points)[row];
}

// On a sphere or a plane, a chord is at right angles to the mean of the normals at its ends.
KERNEL find_reaches(Job job) {
    const u64 row = thread_index();
    if (row >= job.rows) return;
    const i64* nearest = job.nearest + row * NEIGHBORS;
    if (nearest[NEIGHBORS - 1] < 0) {
        job.reaches[row] = 0;
        return;
    }
    const Position at = point_at(job, row);
    const float3 own = unit_or_zero(xyz(job.normals[row]));
    const f32 reach = sqrt(reinterpret_cast<const Real*>(job.squares)[(row + 1) * NEIGHBORS - 1]);
    const float3 line = way_between(at, point_at(job, nearest[NEIGHBORS - 1])) * (1 / reach);
    f32 across = 0, along = 0, aside = 0, agreement = 0;
#pragma unroll
    for (u32 i = 1; i < NEIGHBORS; ++i) {
        const float3 way = way_between(at, point_at(job, nearest[i])) * (1 / reach),
                     normal = unit_or_zero(xyz(job.normals[nearest[i]]));
        const f32 rise = dot(way, own + normal) / 2;
        across += rise * rise, along += dot(way, way);
        aside += dot(cross(way, line), cross(way, line));
        agreement += dot(own, normal) / (NEIGHBORS - 1);
    }
    const bool is_smooth = across < MOST_SLOPE * MOST_SLOPE * along &&
                           aside > LEAST_SPREAD * LEAST_SPREAD * along &&
                           agreement > LEAST_AGREEMENT;
    job.reaches[row] = is_smooth ? reach : -reach;
}

// Positive floats are ordered as their bits are.
KERNEL find_spacings(Job job, u32* widest) {
    const u64 row = thread_index();
    if (row >= job.rows) return;
    u32 smooth = 0;
#pragma unroll
    for (u32 i = 0; i < NEIGHBORS; ++i) {
        const i64 other = job.nearest[row * NEIGHBORS + i];
        smooth += other >= 0 && job.reaches[other] > 0;
    }
    const f32 reach = job.reaches[row];
    const f32 spacing = reach > 0 && smooth > NEIGHBORS / 2 ? OF_REACH * reach : 0;
    job.spacings[row] = !(reach > 0) && smooth >= SMOOTH_AROUND_STRAY ? -1 : spacing;

    const u32 member = member_holding(job.members, row), bits = __float_as_uint(spacing);
    if (bits > __ldcg(widest + member)) atomicMax(widest + member, bits);
}

KERNEL take_samples(Job job, u32* widest, Sample* samples, u32 len) {
    if (thread_index() >= len) return;
    const u32 row = samples[thread_index()].row;
    const Position at = point_at(job, row);
    samples[thread_index()] = {{at[0], at[1], at[2]},
                               fabsf(job.reaches[row]),
                               job.spacings[row],
                               __uint_as_float(widest[member_holding(job.members, row)]),
                               row};
}
