// Distances to a field's surface, with that field's signs.

// A thread owns a cut.
KERNEL find_open(Members members, const Cut* cuts, u32* is_open) {
    const u64 row = thread_index();
    if (row < first_row<u64>(members, members.len) && cuts[row].bits & IS_ON_RIM)
        is_open[member_holding(members, row)] = 1;
}

// The surface says nothing about a point that lies off its edge.
__device__ bool is_beside_rim(const Measuring& job, u32 member, u32 place, float3 point) {
    const Facet* facet = job.faces.mesh.facets + place;
    const Contact contact = contact_with<true>(facet, point);
    const Array<u32, 3> corners =
        job.triangles[first_row(job.faces.mesh.members, member) + facet->index];
    const f32 weights[] = {1 - contact.u - contact.v, contact.u, contact.v};
#pragma unroll
    for (u32 i = 0; i < 3; ++i) {
        const bool is_on_rim =
            corners[i] < rows_in(job.cut_members, member) &&
            job.cuts[first_row(job.cut_members, member) + corners[i]].bits & IS_ON_RIM;
        if (weights[i] >= 1e-3f && !is_on_rim) return false;
    }
    const float3 apart = point - contact.point, normal = normal_of(corners_of(*facet));
    return length(apart - normal * dot(apart, normal)) > BESIDE_RIM;
}

// A thread owns a cell. Neighbours in the order of the rows walk alike.
KERNEL __launch_bounds__(THREADS, 8)
    measure_cells(__grid_constant__ const Measuring job, f32* values, u8* keep) {
    const u64 row = thread_index();
    if (row >= first_row<u64>(job.cell_members, job.cell_members.len)) return;
    const u32 member = member_holding(job.cell_members, row);
    const Shell shell = job.shells[member];
    const f64 width = 1u << job.log2, to_centre = (width - 1) / 2;
    const auto centre = [&] {
        return xyz(job.cells[row]) * width + double3{to_centre, to_centre, to_centre};
    };
    const f32 slack = shell.half_width + job.radius + EDGE_TOLERANCE,
              reach = fabsf(shell.shift) + slack;
    Nearest nearest = {{}, job.faces.mesh, local(job.faces, member, centre()), reach * reach};
    descend<true>(job.faces.mesh, root_of(job.faces.mesh, member), nearest);

    bool is_wanted = nearest.place != NO_FACE;
    f32 value = 0;
    if (is_wanted) {
        const Tree tree(job.batch, member);
        const Coord voxel = {i32(floor(centre().x)), i32(floor(centre().y)),
                             i32(floor(centre().z))};
        const f32 distance = sqrtf(nearest.bound);
        value = (SideBits{job.sides, tree}.is_inside(voxel) ? -distance : distance) - shell.shift;
        // A wide cell's centre lies between voxels, and an open surface has sides only near it.
        const bool is_sign_sure = job.log2 == 0 || (!shell.is_open && distance > 2);
        is_wanted = fabsf(is_sign_sure ? value : distance - fabsf(shell.shift)) <= slack;
        // A voxel that was given stays, since it may be a corner of the surface's outermost cells.
        if (is_wanted && job.log2 == 0 && shell.is_open &&
            !(shell.shift == 0 && tree.find_row(voxel) >= 0))
            is_wanted = !is_beside_rim(job, member, nearest.place, nearest.query);
    }
    values[row] = is_wanted
                      ? copysignf(fmaxf(fabsf(value), LEAST_DISTANCE), value) * job.sizes[member]
                      : unbounded();
    keep[row] = is_wanted;
}
