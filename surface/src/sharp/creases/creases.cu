// Tips, fans and flips. A thread owns a triangle of marching cubes, and in `write_vertices` a cut
// too.

// Both triangles of an edge must agree, so the arithmetic is spelt out.
inline __device__ bool is_crease(float3 a, float3 b) {
    return __fmaf_rn(a.x, b.x, __fmaf_rn(a.y, b.y, __fmul_rn(a.z, b.z))) < SMOOTH;
}

inline __device__ double3 place_of(const Cut& cut, f32 share) {
    return xyz(cut.voxel) + xyz(unit_step(cut.bits % STARTS_INSIDE)) * f64(share);
}

struct Triangle {
    const Creases& job;
    const u32 row;
    const u32 member = member_holding(job.triangle_members, row);
    const u32 first_cut = first_row(job.cut_members, member);
    const Array<u32, 3> corners = job.triangles[row];

    __device__ const Cut& cut(u32 corner) const { return job.cuts[first_cut + corners[corner]]; }

    // The normal and the share are one aligned piece, and most triangles need no more.
    __device__ float3 normal(u32 corner) const {
        const float4 half = __ldg(reinterpret_cast<const float4*>(&cut(corner).normal));
        return {half.x, half.y, half.z};
    }

    __device__ bool crosses_a_crease() const {
        const float3 a = normal(0), b = normal(1), c = normal(2);
        const bool are_known = fminf(fminf(dot(a, a), dot(b, b)), dot(c, c)) > 0;
        return are_known && is_crease(a, b) + is_crease(b, c) + is_crease(c, a) >= 2;
    }

    // Among the voxels. False if the planes do not meet near the triangle.
    __device__ bool find_tip(double3& found) const {
        const double3 origin = xyz(cut(0).voxel);
        // Unlike that of the cuts, the middle of their edges is far from any other triangle's.
        float3 given[3], points[3], normals[3], middle = {};
#pragma unroll
        for (u32 i = 0; i < 3; ++i) {
            given[i] = points[i] = narrowed(place_of(cut(i), cut(i).share) - origin);
            normals[i] = normal(i);
            middle = middle + narrowed(place_of(cut(i), 0.5f) - origin) * (1 / 3.f);
        }

        // The tip starts between the places where the crease passes the edges, so that tips keep
        // their order along it. Two corners on one side share a plane, or it would slide away.
        float3 tip = {};
        f32 passings = 0;
        bool do_meet = true;
#pragma unroll
        for (u32 i = 0; i < 3; ++i) {
            const u32 j = (i + 1) % 3;
            const float3 edge = given[j] - given[i], own = normal(i), other = normal(j);
            if (!is_crease(own, other)) {
                points[i] = points[j] = given[i] + edge * 0.5f;
                normals[i] = normals[j] = (own + other) * 0.5f;
                continue;
            }
            const f32 before = -dot(other, edge), after = dot(own, edge);
            do_meet &= before * after >= -OVERSHOOT * (before * before + after * after) - 1e-6f;
            const f32 share = (fabsf(before) + 1e-6f) / (fabsf(before) + fabsf(after) + 2e-6f);
            tip = tip + given[i] + edge * share, passings += 1;
        }
        tip = tip * (1 / passings);

        // The rows of the sum of the normals' outer products, and of the damping.
        float3 x = {DAMPING, 0, 0}, y = {0, DAMPING, 0}, z = {0, 0, DAMPING};
#pragma unroll
        for (const float3& n : normals) x = x + n * n.x, y = y + n * n.y, z = z + n * n.z;
        const f32 inverse = 1 / dot(x, cross(y, z));
#pragma unroll
        for (u32 step = 0; step < STEPS; ++step) {
            float3 pull = {};
#pragma unroll
            for (u32 i = 0; i < 3; ++i) pull = pull + normals[i] * dot(normals[i], points[i] - tip);
            tip = tip +
                  (cross(y, z) * pull.x + cross(z, x) * pull.y + cross(x, y) * pull.z) * inverse;
        }
        tip = tip + (middle - tip) * APART;
        found = origin + widened(tip);
        const bool is_corner = fabsf(dot(normal(0), cross(normal(1), normal(2)))) > CORNER;
        return (do_meet || is_corner) && length(tip - middle) <= TIP_REACH;
    }

    __device__ bool is_on_surface(double3 tip) const {
        if (!job.sizes) return true;
        const Coord voxel = {i32(floor(tip.x + 0.5)), i32(floor(tip.y + 0.5)),
                             i32(floor(tip.z + 0.5))};
        const i64 found = Tree(job.distances.batch, member).find_row(voxel);
        return found >= 0 && fabsf(job.distances.values[found]) <= TIP_DISTANCE * job.sizes[member];
    }

    __device__ u64 key_of(u32 from, u32 to) const { return u64(first_cut + from) << 32 | to; }

    // Whether `edge`, as `3 * triangle + corner`, is of this member and has these ends.
    __device__ bool runs(u32 edge, u32 from, u32 to) const {
        const Array<u32, 3>& theirs = job.triangles[edge / 3];
        return theirs[edge % 3] == from && theirs[(edge + 1) % 3] == to &&
               member_holding(job.triangle_members, edge / 3) == member;
    }

    // The index in this member of the tip of one of its triangles.
    __device__ u32 tip_of(u32 triangle) const {
        return rows_in(job.cut_members, member) + job.tips[triangle] - tips_before(job, member);
    }

    static __device__ u64 tips_before(const Creases& job, u32 member) {
        return job.tips[first_row(job.triangle_members, member)];
    }
};

inline __device__ u32 total(const Members& members) { return first_row(members, members.len); }

KERNEL __launch_bounds__(THREADS) mark_tips(__grid_constant__ const Creases job) {
    const u32 row = thread_index(), len = total(job.triangle_members);
    if (row == len) job.tips[row] = 0;
    if (row >= len) return;
    const Triangle triangle = {job, row};
    double3 tip;
    job.tips[row] =
        triangle.crosses_a_crease() && triangle.find_tip(tip) && triangle.is_on_surface(tip);
}

KERNEL __launch_bounds__(THREADS)
    write_vertices(__grid_constant__ const Creases job, ItemTable edges,
                   const Placement* placements, u8* vertices, u32 is_double) {
    const u32 row = thread_index();
    if (row < total(job.cut_members)) {
        const u32 member = member_holding(job.cut_members, row);
        const Cut cut = job.cuts[row];
        const double3 place = place_of(cut, fminf(fmaxf(cut.share, APART), 1 - APART));
        store_position(vertices, is_double, row + Triangle::tips_before(job, member),
                       placements[member], place);
    }
    if (row >= total(job.triangle_members) || job.tips[row + 1] == job.tips[row]) return;

    const Triangle triangle = {job, row};
    double3 tip;
    triangle.find_tip(tip);
    const u64 first_vertex = triangle.first_cut + Triangle::tips_before(job, triangle.member);
    store_position(vertices, is_double, first_vertex + triangle.tip_of(row),
                   placements[triangle.member], tip);
#pragma unroll
    for (u32 i = 0; i < 3; ++i) {
        const u32 from = triangle.corners[i], to = triangle.corners[(i + 1) % 3];
        claim(edges, triangle.key_of(from, to), 3 * row + i,
              [&](u32 edge) { return triangle.runs(edge, from, to); });
    }
}

KERNEL __launch_bounds__(THREADS) write_triangles(__grid_constant__ const Creases job,
                                                  ItemTable edges, Array<u32, 3>* triangles) {
    const u32 row = thread_index();
    if (row >= total(job.triangle_members)) return;
    const Triangle triangle = {job, row};
    triangles += row + 2 * job.tips[row];
    if (job.tips[row + 1] == job.tips[row]) {
        *triangles = triangle.corners;
        return;
    }
#pragma unroll
    for (u32 i = 0; i < 3; ++i) {
        const u32 from = triangle.corners[i], to = triangle.corners[(i + 1) % 3];
        const u32 back = find_owner(edges, triangle.key_of(to, from),
                                    [&](u32 edge) { return triangle.runs(edge, to, from); });
        const bool flips =
            back != NO_ITEM && is_crease(triangle.normal(i), triangle.normal((i + 1) % 3));
        triangles[i] = {from, flips ? triangle.tip_of(back / 3) : to, triangle.tip_of(row)};
    }
}
