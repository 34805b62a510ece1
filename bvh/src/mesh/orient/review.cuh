// Reviewing patches, by what lies on the two sides of their faces.

// A patch that is alone bounds the same solid either way.
__device__ bool is_reviewed(const Patch& patch, const Summary& summary) {
    return summary.patches > 1 && (summary.flags & IS_INSIDE_OUT || patch.flags & IS_SURPLUS);
}

// The winding number of the patches that have no border, from the faces that a ray crosses.
struct Crossings : Solitary {
    const Steps& steps;
    u32 first_face;
    float3 from, way = {RAY_X, RAY_Y, RAY_Z};
    i32 sum = 0;

    __device__ bool opens(u32 part, const Bounds&) const {
        const Disc disc = steps.job.mesh.discs[part];
        const float3 to = xyz(disc.centre) - from;
        return length(to - way * fmaxf(dot(to, way), 0)) <= disc.radius + SLACK * length(to);
    }

    __device__ void scan(u32 first, u32 count) {
        for (u32 i = 0; i < count; ++i) {
            const Facet facet = steps.job.mesh.facets[first + i];
            const auto seen = [&](const Array<f32, 3>& at) {
                return widened(xyz(at)) - widened(from);
            };
            const double3 a = seen(facet.a), b = seen(facet.b), c = seen(facet.c);
            const f64 volume = dot(a, cross(b, c));
            const auto is_within = [&](double3 a, double3 b) {
                return dot(widened(way), cross(a, b)) * volume > 0;
            };
            if (!(is_within(a, b) && is_within(b, c) && is_within(c, a))) continue;
            // A face's later copies are in no patch.
            const Patch& patch =
                steps.job.patches[steps.standing_of(first_face + facet.index).patch];
            if (patch.faces > 0 && patch.border == 0) sum += volume > 0 ? 1 : -1;
        }
    }
};

__device__ __noinline__ bool is_enclosed(const Steps& steps, u32 member, float3 point) {
    const DeviceMesh& mesh = steps.job.mesh;
    Crossings search = {{}, steps, first_row(mesh.members, member), point};
    sweep_from(mesh, root_of(mesh, member), root_of(mesh, member), search);
    return search.sum != 0;
}

// Looks at both sides of a face, near one of its corners.
__device__ void probe(const Steps& steps, u32 row, u32 corner, Patch& patch) {
    const DeviceMesh& mesh = steps.job.mesh;
    const Corners at = corners_at(mesh, mesh.corners[row]);
    const float3 flux = flux_of(at), near = corner == 0 ? at[0] : corner == 1 ? at[1] : at[2];
    const f32 area = norm3df(flux.x, flux.y, flux.z);
    if (!(area > 1e-30f)) return;
    const float3 point = near * 0.85f + (at[0] + at[1] + at[2]) * 0.05f;
    const float3 step = flux * (fmaxf(most(abs(point)), sqrtf(area)) * SLACK / area);
    const u32 root = root_of(mesh, steps.member_of(row));
    f32 sides[2] = {};
#pragma unroll 1
    for (u32 side = 0; side < (patch.flags & IS_SURPLUS ? 2 : 1); ++side)
        sides[side] = winding_number(mesh, root, side ? point - step : point + step);

    // The rest of the mesh gives a half on a solid's boundary, and a whole number on a wall.
    const auto [front, back] = sides;
    const f32 of_rest = (front + back) / 2;
    const bool is_walled = front * back > 0 && fminf(fabsf(front), fabsf(back)) > 0.4f &&
                           fabsf(of_rest - rintf(of_rest)) < 0.25f;
    atomicAdd(&patch.probes, 1);
    if (front < -0.5f) atomicAdd(&patch.inverted, 1);
    if (is_walled) atomicAdd(&patch.walled, 1);
    if (!(patch.flags & HAS_FREE_EDGE && steps.summary_of(row).flags & HAS_CLOSED)) return;

    // Loose walls spoil each other's winding numbers, so only the closed patches are asked.
    const float3 tip = near + (point - near) * TIP;
    if (is_enclosed(steps, steps.member_of(row), tip + step) ||
        is_enclosed(steps, steps.member_of(row), tip - step))
        atomicAdd(&patch.buried, 1);
    if (!is_enclosed(steps, steps.member_of(row), near * 2.f - tip))
        set_flags(patch.flags, REACHES_OUT);
    if (fminf(fabsf(front), fabsf(front + 1)) < 0.25f) atomicAdd(&patch.bounding, 1);
}

__device__ void review(Steps& steps) {
    const Orienting& job = steps.job;
    steps.for_each(3 * steps.len, [&](u32 corner) {
        const u32 row = corner / 3;
        if (job.faces[row].way == 0 || !(steps.summary_of(row).patches > 1)) return;
        Patch& patch = job.patches[steps.standing_of(row).patch];
        const u32 index = row - first_row(job.mesh.members, steps.member_of(row));
        const bool is_drawn = scrambled(index) % (patch.faces / REVIEWED_FACES + 1) == 0;
        if (is_drawn && is_reviewed(patch, steps.summary_of(row)))
            probe(steps, row, corner % 3, patch);
    });
    steps.barrier.wait();

    steps.step_by_patch([&](u32, Patch& patch, const Summary& summary) {
        if (patch.probes == 0) return;
        // A cavity has nothing negative in front of it. A part that lies wholly in a negative one
        // is that one's cavity, and turns with it.
        const u32 least_inverted = !(patch.flags & IS_INSIDE_OUT) ? patch.probes
                                   : patch.flags & HAS_FREE_EDGE  ? (patch.probes + 3) / 4
                                                                  : 1;
        const bool turns = summary.flags & IS_INSIDE_OUT && patch.inverted >= least_inverted;
        // A cavity's wall stays, even if it leaks.
        const bool is_cavity = !(patch.flags & REACHES_OUT) && 3 * patch.bounding >= patch.probes;
        const bool is_loose = patch.buried == patch.probes && !is_cavity;
        const bool leaves = patch.walled == patch.probes || is_loose;
        if (!turns && !leaves) return;
        patch.way = leaves ? 0 : -patch.way;
        set_flags(steps.progress.has_changed, 1);
    });
}
