// One frame's geometry. The twin of sight.rs, to the bit, so no product here is fused.

struct Reading {
    float3 place;
    // Its depth, or else its range, in voxels. It is 0 for no reading.
    f32 distance;
    bool exists;
};

inline __device__ f32 plain_dot(float3 a, float3 b) {
    return __fadd_rn(__fadd_rn(__fmul_rn(a.x, b.x), __fmul_rn(a.y, b.y)), __fmul_rn(a.z, b.z));
}

inline __device__ float3 times(const Array<Array<f32, 3>, 3>& rows, float3 vector) {
    return {plain_dot(xyz(rows[0]), vector), plain_dot(xyz(rows[1]), vector),
            plain_dot(xyz(rows[2]), vector)};
}

inline __device__ float3 as_floats(Coord at) { return {f32(at[0]), f32(at[1]), f32(at[2])}; }

inline __device__ Coord nth_of(u32 at, const Array<u32, 3>& sides) {
    return {i32(at / sides[2] / sides[1]), i32(at / sides[2] % sides[1]), i32(at % sides[2])};
}

// Of a voxel, counted from the first of the anchor.
inline __device__ float3 place_of(const Sight& sight, Coord voxel) {
    return as_floats(voxel) - xyz(sight.position);
}

inline __device__ Reading of_pixel(const Sight& sight, u32 pixel, f32 depth, f32 limit) {
    if (!(depth > 0 && depth <= limit)) return {};
    const auto way = [&](u32 at, u32 axis) {
        return __fmul_rn((at - sight.centre[axis]) / sight.focal[axis], depth);
    };
    const float3 seen = {way(pixel % sight.width, 0), way(pixel / sight.width, 1), depth};
    return {times(sight.to_voxels, seen), depth / sight.voxel_size, true};
}

// The square of an f32 is exact in an f64, so fusing changes no such length.
inline __device__ Reading of_point(const Sight& sight, float3 point, f32 limit) {
    const f32 range = length(widened(point));
    if (!(range > 0 && range <= limit)) return {};
    return {times(sight.to_voxels, point), range / sight.voxel_size, true};
}

// The pixel that is nearest to a voxel, or -1 if that is not in view.
inline __device__ i32 project(const Sight& sight, Coord voxel, f32& z) {
    const float3 seen = times(sight.to_sensor, place_of(sight, voxel));
    const auto along = [&](f32 part, u32 axis) {
        return __fadd_rn(__fmul_rn(part / seen.z, sight.focal[axis]), sight.centre[axis]) + 0.5f;
    };
    const f32 u = along(seen.x, 0), v = along(seen.y, 1);
    z = seen.z;
    return z > 0 && u >= 0 && u < sight.width && v >= 0 && v < sight.height
               ? u32(v) * sight.width + u32(u)
               : -1;
}

// Calls `visit(leaf, is_near)` equally often in every thread, for the leaves around a place.
template <class Visit>
__device__ void for_each_leaf_around(const Sight& sight, float3 place, f32 truncation, u32 across,
                                     Visit visit) {
    place = place + xyz(sight.position);
    const auto first = [&](f32 part) { return __float2int_ru(part - truncation) >> LEAF_LOG2; };
    const Coord corner = {first(place.x), first(place.y), first(place.z)};
    for (i32 x = 0; x < across; ++x) {
        for (i32 y = 0; y < across; ++y) {
            for (i32 z = 0; z < across; ++z) {
                const Coord leaf = corner + Coord{x, y, z};
                const float3 low = as_floats(leaf << LEAF_LOG2);
                const float3 gap = most(most(low - place, place - (low + splat(7))), splat(0));
                visit(leaf, plain_dot(gap, gap) <= truncation * truncation);
            }
        }
    }
}

// A leaf of the box that holds the view up to a depth of `reach` voxels.
inline __device__ Coord leaf_of_box(const Sight& sight, u32 at, const Array<u32, 3>& sides,
                                    f32 reach) {
    const auto first = [&](u32 axis) { return __float2int_rd(sight.low[axis] * reach / 8) - 1; };
    return Coord{first(0), first(1), first(2)} + nth_of(at, sides);
}

// False only if no voxel of the leaf is in view, up to a depth of `reach`.
inline __device__ bool may_see(const Sight& sight, Coord leaf, f32 reach) {
    const float3 centre = place_of(sight, leaf << LEAF_LOG2) + splat(3.5f);
    bool is_inside = sight.len > 0;
#pragma unroll
    for (u32 side = 0; side < 4; ++side)
        is_inside &= dot(xyz(sight.sides[side]), centre) >= -LEAF_RADIUS;
    return is_inside &&
           dot(xyz(sight.to_sensor[2]), centre) <= (reach + LEAF_RADIUS) * sight.voxel_size;
}

// Walks one piece of the way from the sensor to `past` voxels behind a place. `look(leaf)` says
// whether the ray is to go through its voxels. `visit` then gets each, and how far its centre is
// before the place.
template <class Look, class Visit>
__device__ void walk(const Sight& sight, float3 place, f32 past, u32 piece, Look look,
                     Visit visit) {
    constexpr i32 AROUND = 8 * LEAVES_AROUND;
    const f64 range = length(widened(place));
    const f32 len = fmax(ceil(range / PIECES), LEAST_PIECE);
    const f32 near = piece > 0 ? piece * len : -F32_MAX,
              far = piece < PIECES - 1 ? (piece + 1) * len : F32_MAX;
    if (!(range > 0 && near < range + OVERLAP)) return;
    const double3 origin = widened(xyz(sight.position)) + double3{0.5, 0.5, 0.5},
                  way = widened(place) * (1 / range);
    Stretch stretch = {fmax(range - far - OVERLAP, 0.0),
                       fmin(range - near + OVERLAP, range + past)};
    Stepper ray = {};
    if (!ray.aim_at_voxels(origin, way, {{-AROUND, -AROUND, -AROUND}, {AROUND, AROUND, AROUND}},
                           stretch))
        return;
    const auto look_around = [&](u32 changed) {
        if (changed >> LEAF_LOG2 && !ray.has_left)
            ray.span = look(ray.voxel() >> LEAF_LOG2) ? 0 : LEAF_LOG2;
    };
    const auto step = [&](f32 from, f32 to) {
        if (!(from < to)) return true;
        const f32 before = plain_dot(narrowed(way), place - place_of(sight, ray.voxel()));
        if (near < before && before <= far) visit(ray.voxel(), before);
        return true;
    };
    ray.walk(stretch, look_around, [](f64) {}, step);
}
