// Filling the cells that single walls enclose, as in a honeycomb or the faces of a volume mesh.
//
// No way of winding such walls makes their edges cancel. But each side of a patch faces one cell,
// and two sides that follow each other around a junction face the same. A cell's volume, counted
// over its walls, is positive if they enclose it and negative if it lies around them.

// A number that grows with the angle of a corner's face around its edge, whose direction is towards
// the higher row. Patches that lie on each other are stacked in one order at all their edges.
inline __device__ u64 turn_of(const Steps& steps, u32 corner) {
    const Orienting& job = steps.job;
    const Array<u32, 3>& rows = job.faces[corner / 3].rows;
    const u32 a = rows[corner % 3], b = rows[(corner + 1) % 3];
    const auto at = [&](u32 row) { return widened(xyz(job.mesh.vertices[row])); };
    const double3 low = at(min(a, b)), edge = at(max(a, b)) - low,
                  wing = at(rows[(corner + 2) % 3]) - low;
    const double3 across =
        fabs(edge.x) > fabs(edge.z) ? double3{-edge.y, edge.x, 0} : double3{0, -edge.z, edge.y};
    const f64 x = dot(wing, across) * length(edge), y = dot(wing, cross(edge, across));
    const f64 share = x == 0 ? 0 : x / (fabs(x) + fabs(y));
    const u32 angle = __double2uint_rn((y < 0 ? 3 + share : 1 - share) * QUARTER_TURN);
    const u32 patch = steps.standing_of(corner / 3).patch;
    const bool rises = dot(cross(edge, wing), double3{RAY_X, RAY_Y, RAY_Z}) > 0;
    return u64(angle % (4 * QUARTER_TURN)) << 32 | (rises ? patch : ~patch);
}

// The corner whose face comes next around the edge.
inline __device__ u32 next_around(const Steps& steps, u32 corner, ItemSlot edge) {
    const u64 own = turn_of(steps, corner);
    u32 next = NO_SLOT, other = edge.bits;
    u64 least = 0;
    for (u32 i = 0; i < edge.count; ++i, other = steps.job.fans[other]) {
        const u64 turn = turn_of(steps, other);
        const bool wraps = turn < own || (turn == own && other <= corner);
        const u64 ahead = u64(wraps) << 63 | turn;
        if (next == NO_SLOT || ahead < least || (ahead == least && other < next))
            next = other, least = ahead;
    }
    return next;
}

inline __device__ bool is_fan(const ItemSlot& edge) {
    return edge.count > 2 && edge.count <= MOST_IN_FAN;
}

inline __device__ void fill_cells(Steps& steps) {
    const Orienting& job = steps.job;
    const Forest patches = {job.links}, cells = {job.cells};
    // Side 0 is a face's front.
    const auto cell_of = [&](u32 row, u32 side) {
        return cells.root(patches.root(2 * row + side));
    };
    const auto for_each_fanned = [&](auto work) {
        steps.for_each(3 * steps.len, [&](u32 corner) {
            const u32 at = job.faces[corner / 3].edges[corner % 3];
            if (at != NO_SLOT && is_fan(job.edges.slots[at])) work(corner, job.edges.slots[at]);
        });
        steps.barrier.wait();
    };

    steps.for_each(2 * steps.len, [&](u32 node) { job.cells[node] = 0, job.volumes[node] = 0; });
    for_each_fanned(
        [&](u32 corner, ItemSlot& edge) { job.fans[corner] = atomicExch(&edge.bits, corner); });
    for_each_fanned([&](u32 corner, const ItemSlot& edge) {
        const auto side_of = [&](u32 corner, i32 facing) {
            const i32 way = way_along(job.faces[corner / 3].rows, corner % 3);
            return patches.root(2 * (corner / 3) + (way != facing));
        };
        cells.join(side_of(corner, 1), side_of(next_around(steps, corner, edge), -1));
    });

    // A flat cell counts as enclosed. An open one gets a NaN, and so does one that lies on both
    // sides of a face, as where two solids pass through each other.
    steps.step([&](u32 row, const Face& face) {
        if (steps.summary_of(row).tangles == 0) return;
        const Corners at = corners_at(job.mesh, face.rows);
        const double3 a = widened(at[0]);
        const double3 flux = cross(widened(at[1]) - a, widened(at[2]) - a) * 0.5;
        bool is_tangled = false;
        f64 least = FLAT_VOLUME * length(flux) * sqrt(length(flux));
        if (cell_of(row, 0) == cell_of(row, 1)) least = nanf("");
#pragma unroll
        for (u32 i = 0; i < 3; ++i) {
            const ItemSlot edge = job.edges.slots[face.edges[i]];
            if (edge.count != 2 && !is_fan(edge)) least = nanf("");
            is_tangled |= edge.count > 2 && edge.sum != 0;
        }
        for (u32 side = 0; side < 2; ++side) {
            const u32 cell = cell_of(row, side);
            const double3 origin = widened(xyz(job.mesh.vertices[job.faces[cell / 2].rows[0]]));
            atomicAdd(&job.volumes[cell], least + dot(a - origin, flux) / (side ? 3 : -3));
            if (is_tangled) set_flags(job.patches[cell / 2].flags, FACES_TANGLE << cell % 2);
        }
    });
    steps.step_by_patch([&](u32 row, Patch& patch, const Summary& summary) {
        if (summary.tangles == 0 || !(patch.flags & HAS_JUNCTION)) return;
        const u32 front = cell_of(row, 0), back = cell_of(row, 1);
        const auto is_tangled = [&](u32 cell) {
            return job.patches[cell / 2].flags & FACES_TANGLE << cell % 2;
        };
        // Cavities that only touch each other have no tangle, and stay.
        const i32 way = i32(job.volumes[back] > 0) - i32(job.volumes[front] > 0);
        if (way == 0 ? job.volumes[back] > 0 : is_tangled(front) || is_tangled(back))
            patch.way = way;
    });
}
