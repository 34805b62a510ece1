// Gives each cut its exact place and its normal. A thread owns a cut.

inline __device__ u32 axis_of(const Cut& cut) { return cut.bits % STARTS_INSIDE; }
inline __device__ bool has_normal(const Cut& cut) { return most(abs(xyz(cut.normal))) > 0; }

// Among the faces that an edge passes through, finds the one that is furthest `towards` one end.
struct Passing : Solitary {
    const DeviceMesh& mesh;
    float3 start, along;
    f32 towards;
    f32 share = 0;
    u32 index = 0, place = NO_FACE;

    __device__ bool opens(u32, const Bounds& bounds) const {
        const float3 apart = abs(xyz(bounds.centre) - (start + along * 0.5f));
        return most(apart - xyz(bounds.half) - along * (0.5f + OVERHANG)) <= 0;
    }

    // From the start, with the edge as the z axis.
    __device__ float3 turned(float3 corner) const {
        const float3 at = corner - start;
        return along.x > 0 ? float3{at.y, at.z, at.x} : along.y > 0 ? float3{at.z, at.x, at.y} : at;
    }

    __device__ void scan(u32 first, u32 count) {
        // The products are exact, so no edge passes between two faces.
        const auto side_of = [](float3 a, float3 b) { return f64(a.x) * b.y - f64(a.y) * b.x; };
        for (u32 at = first; at < first + count; ++at) {
            const Facet facet = load_constant(mesh.facets + at);
            const float3 a = turned(xyz(facet.a)), b = turned(xyz(facet.b)),
                         c = turned(xyz(facet.c));
            const f64 of_a = side_of(b, c), of_b = side_of(c, a), of_c = side_of(a, b);
            if ((fmin(fmin(of_a, of_b), of_c) < 0) == (fmax(fmax(of_a, of_b), of_c) > 0)) continue;
            const f32 found = f32(of_a * a.z + of_b * b.z + of_c * c.z) / f32(of_a + of_b + of_c);
            const bool is_better = place == NO_FACE || (found - share) * towards > 0 ||
                                   (found == share && facet.index > index);
            if (fabsf(found - 0.5f) <= 0.5f + OVERHANG && is_better)
                share = found, index = facet.index, place = at;
        }
    }
};

KERNEL __launch_bounds__(THREADS)
    locate_on_faces(__grid_constant__ const DeviceFaces faces, u32 is_negated, u32 is_limit,
                    Members members, Cut* cuts) {
    const u64 row = thread_index();
    if (row >= first_row<u64>(members, members.len)) return;
    const u32 member = member_holding(members, row);
    Cut cut = cuts[row];
    const f32 outward = cut.bits & STARTS_INSIDE ? 1 : -1;
    const float3 along = narrowed(xyz(unit_step(axis_of(cut))));
    Passing passing = {{},
                       faces.mesh,
                       local(faces, member, xyz(cut.voxel)),
                       along,
                       is_negated ? -outward : outward};
    sweep(faces.mesh, root_of(faces.mesh, member), passing);

    const bool is_further_out = (passing.share - cut.share) * outward > 0;
    if (passing.place == NO_FACE || (has_normal(cut) && is_further_out == bool(is_limit))) return;
    const float3 normal = normal_of(corners_of(load_constant(faces.mesh.facets + passing.place)));
    cut.normal = array(normal * copysignf(1, dot(normal, along) * outward));
    cut.share = passing.share;
    cuts[row] = cut;
}

KERNEL __launch_bounds__(THREADS)
    locate_by_gradient(DeviceField field, Members members, Cut* cuts) {
    const u64 row = thread_index();
    if (row >= first_row<u64>(members, members.len)) return;
    const Cut cut = cuts[row];
    if (has_normal(cut)) return;
    const Tree tree(field.batch, member_holding(members, row));
    const Coord start = cut.voxel, end = start + unit_step(axis_of(cut));
    const f32 from = field.values[tree.find_row(start)], to = field.values[tree.find_row(end)];

    // Central where both neighbours are active.
    const auto slope = [&](Coord voxel, f32 own, Coord step) {
        const i64 before = tree.find_row(voxel + Coord{-step[0], -step[1], -step[2]});
        const i64 after = tree.find_row(voxel + step);
        const f32 rise =
            (after < 0 ? own : field.values[after]) - (before < 0 ? own : field.values[before]);
        return before < 0 || after < 0 ? rise : rise / 2;
    };
    const auto part = [&](u32 axis) -> f64 {
        if (axis == axis_of(cut)) return to - from;
        return slope(start, from, unit_step(axis)) * (1 - cut.share) +
               slope(end, to, unit_step(axis)) * cut.share;
    };
    const double3 gradient = {part(0), part(1), part(2)};
    if (isfinite(dot(gradient, gradient)))
        cuts[row].normal = array(narrowed(gradient * rsqrt(dot(gradient, gradient))));
}
