// A band's trilinear field, with the half-width where it has no voxel. A thread owns a point.

struct Sloped {
    f32 value;
    float3 slopes;
};

// Between two that lie one `step` apart.
inline __device__ Sloped between(Sloped a, Sloped b, f32 share, float3 step) {
    const f32 rise = b.value - a.value;
    return {a.value + rise * share, a.slopes + (b.slopes - a.slopes) * share + step * rise};
}

KERNEL sample_band(__grid_constant__ const Sampling job, f32* distances, Array<f32, 3>* gradients) {
    const u64 row = thread_index();
    if (row >= first_row<u64>(job.members, job.members.len)) return;
    const u32 member = member_holding(job.members, row);
    const Placement& placement = job.placements[member];
    const double3 point = load_position(job.points, job.is_double, row);
    if (!isfinite(point.x) || !isfinite(point.y) || !isfinite(point.z)) raise(job.alarm);
    const auto clamped = [](f64 c) { return fmin(fmax(c, f64(I32_MIN)), f64(I32_MAX - 1)); };
    const double3 exact = to_voxels(placement, point - xyz(placement.origin));
    const double3 index = {clamped(exact.x), clamped(exact.y), clamped(exact.z)};
    const Coord first = {i32(floor(index.x)), i32(floor(index.y)), i32(floor(index.z))};
    const float3 shares = narrowed(index - xyz(first));

    const Tree tree(job.field.batch, member);
    const SideBits sides = {job.sides, tree};
    const auto value_at = [&](i32 x, i32 y, i32 z) -> Sloped {
        const Coord voxel = first + Coord{x, y, z};
        if (const i64 found = tree.find_row(voxel); found >= 0) return {job.field.values[found]};
        return {sides.is_inside(voxel) ? -job.reaches[member] : job.reaches[member]};
    };
    const auto along_z = [&](i32 x, i32 y) {
        return between(value_at(x, y, 0), value_at(x, y, 1), shares.z, {0, 0, 1});
    };
    const auto along_y = [&](i32 x) {
        return between(along_z(x, 0), along_z(x, 1), shares.y, {0, 1, 0});
    };
    const Sloped found = between(along_y(0), along_y(1), shares.x, {1, 0, 0});
    distances[row] = found.value;
    gradients[row] = array(narrowed(combined(placement.inverse, widened(found.slopes))));
}
