// The distance of a cell's centre from a scan. A thread owns a cell, and counts in voxels.
//
// It is the distance from a sphere through the nearest points (Guennebaud and Gross, 2007), which
// ends at a sharp edge where their planes would run on. The sphere's curvature is how fast the
// normals change with position. The weights fall to 0 at the last point, so the field does not
// jump where that changes.

constexpr f32 LEAST = 1.2e-38f;

KERNEL measure_cells(Job job, f32* distances, u8* is_kept, u8* is_far, Array<i8, 3>* facings,
                     u8* traits) {
    const u64 cell = thread_index();
    if (cell >= job.cells) return;
    const Scale scale = job.scales[member_holding(job.members, cell)];
    const Position centre = reinterpret_cast<const Position*>(job.centres)[cell];
    const i64* rows = job.nearest + cell * job.listed;
    const f32 unit = scale.voxel_size;

    const auto way_from = [&](i64 row) {
        return way_between(reinterpret_cast<const Position*>(job.points)[row], centre) * (1 / unit);
    };
    u32 count = scale.neighbors;
    while (count > 0 && rows[count - 1] < 0) --count;
    const auto is_off = [&](u32 i) { return job.spacings[rows[i]] < 0; };
    u32 start = 0;
    while (start < count && is_off(start)) ++start;
    if (start == count) {
        distances[cell] = 0, is_kept[cell] = is_far[cell] = false, facings[cell] = {},
        traits[cell] = 0;
        return;
    }
    const float3 first = way_from(rows[start]), last = way_from(rows[count - 1]);
    const f32 nearest = dot(first, first), farthest = dot(last, last),
              range = fmaxf(farthest - nearest, LEAST);
    f32 spacing = scale.spacing;
#pragma unroll 4
    for (u32 i = 0; i < count; ++i) spacing = fmaxf(spacing, job.spacings[rows[i]]);
    spacing = fminf(spacing, scale.widest);

    // Places count from the first point.
    f32 total = 0, spread = 0, flare = 0, closest = 3e38f;
    float3 place = {}, normal = {};
    u32 company = 0;
#pragma unroll 4
    for (u32 i = start; i < count; ++i) {
        if (is_off(i)) continue;
        const float3 way = way_from(rows[i]), offset = first - way,
                     own = unit_or_zero(xyz(job.normals[rows[i]]));
        const f32 rest = __saturatef(1 - (dot(way, way) - nearest) / range), weight = rest * rest;
        total += weight, place = place + offset * weight, normal = normal + own * weight;
        spread += weight * dot(offset, offset), flare += weight * dot(offset, own);
        company += sqrtf(dot(offset, offset)) * unit <= COMPANY * spacing;
        closest = fminf(closest, fabsf(dot(way, own)));
    }
    place = place * (1 / total), normal = normal * (1 / total);
    spread = fmaxf(spread / total - dot(place, place), 0);
    const f32 curvature =
        (flare / total - dot(place, normal)) / fmaxf(spread + 1e-4f * range, LEAST);
    const float3 way = first - place, slope = normal + way * curvature;
    const f32 level = dot(normal, way) + curvature * (dot(way, way) - spread) / 2;
    // At the centre, and on the sphere.
    const f32 slopes =
        sqrtf(dot(slope, slope)) + sqrtf(dot(normal, normal) + curvature * curvature * spread);
    const f32 thinness =
        __saturatef((THIN_FROM - sqrtf(dot(normal, normal))) / (THIN_FROM - THIN_TO));
    const f32 distance =
        2 * level / fmaxf(slopes, LEAST) - (curvature > 0 ? SWELLING * thinness : 0);

    distances[cell] = fminf(fmaxf(distance, -HALF_WIDTH), HALF_WIDTH) * unit;
    // By a sharp edge the fit changes faster than a distance can, so a point's own plane counts
    // too.
    const bool is_near = fminf(closest, fabsf(distance)) * unit <= HALF_WIDTH * unit + scale.slack;
    const f32 limit = hypotf(ACROSS_GAPS * spacing + unit, HALF_WIDTH * unit);
    if (scale.slack > 0) {
        is_kept[cell] = is_near && sqrtf(nearest) * unit <= limit + scale.slack;
        return;
    }
    const f32 gap = sqrtf(fmaxf(nearest - distance * distance, 0)) * unit;
    const bool is_stray = count < NEIGHBORS || sqrtf(farthest) * unit > 2 * limit || slopes == 0 ||
                          company < LEAST_COMPANY;
    is_kept[cell] = is_near && gap <= ACROSS_GAPS * spacing && !is_stray;
    // A cell that the surface crosses needs all its corners, so this reach is a voxel longer.
    is_far[cell] = gap > PAST_EDGES * spacing + unit || company < SURE_COMPANY;
    const i32 times = closest > dot(abs(unit_or_zero(normal)), splat(1)) ? 2 : 1;
    const auto way_of = [&](f32 c) { return i8(times * ((c > FACING) - (c < -FACING))); };
    facings[cell] = {way_of(normal.x), way_of(normal.y), way_of(normal.z)};
    traits[cell] = BY_SHEET * (job.spacings[rows[0]] > 0) +
                   LOOSE * (sqrtf(nearest) * unit > HELD * scale.spacing);
}
