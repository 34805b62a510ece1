// Balancing the patches at junctions, and writing the result.

// Brings each face's way, and the sums of its edges, up to date with its patch.
inline __device__ void count_ways(Steps& steps) {
    const Orienting& job = steps.job;
    steps.step([&](u32 row, const Face& face) {
        const Standing standing = steps.standing_of(row);
        const i32 way = standing.way * job.patches[standing.patch].way;
        if (way == face.way) return;
        job.faces[row].way = way;
#pragma unroll
        for (u32 i = 0; i < 3; ++i)
            atomicAdd(&job.edges.slots[face.edges[i]].sum,
                      (way - face.way) * way_along(face.rows, i));
    });
}

// How much the sum of the squares of the edges' sums would change if a patch had another way.
inline __device__ i64 cost_of(const Patch& patch, i32 way) {
    const i64 change = way - patch.way;
    return change * (2ll * patch.excess + change * patch.border);
}

inline __device__ i32 best_way(const Patch& patch) {
    const bool is_free = may_be_wall(patch) && !(patch.flags & HAS_SINGLE);
    i32 best = patch.way;
    for (i32 way = -2; way <= 2; ++way) {
        const bool turns = way == -patch.way && fabs(patch.volume) <= flat_volume(patch);
        if ((is_free || turns) && cost_of(patch, way) < cost_of(patch, best)) best = way;
    }
    return best;
}

inline __device__ void balance(Steps& steps) {
    const Orienting& job = steps.job;
    for (u32 round = 0; round < MOST_ROUNDS; ++round) {
        steps.step([&](u32 row, const Face& face) {
            i32 excess = 0;
#pragma unroll
            for (u32 i = 0; i < 3; ++i) {
                const ItemSlot edge = job.edges.slots[face.edges[i]];
                if (edge.count != 2) excess += edge.sum * way_along(face.rows, i);
            }
            if (excess == 0) return;
            const Standing standing = steps.standing_of(row);
            atomicAdd(&job.patches[standing.patch].excess, standing.way * excess);
        });
        steps.step_by_patch([&](u32 row, Patch& patch, Summary&) {
            const bool is_surplus = cost_of(patch, 0) < 0;
            const i32 best = best_way(patch);
            patch.excess = 0;
            patch.flags = (patch.flags & ~IS_SURPLUS) | (is_surplus ? IS_SURPLUS : 0);
            if (is_surplus) set_flags(steps.progress.needs_review, 1);
            if (best == patch.way) return;
            set_flags(steps.progress.is_unbalanced[round], 1);
            const u32 index = row - first_row(job.mesh.members, steps.member_of(row));
            if ((scrambled(index) >> round / 2 & 1) == round % 2) patch.way = best;
        });
        if (!steps.progress.is_unbalanced[round]) return;
        count_ways(steps);
    }
}

inline __device__ void write_faces(Steps& steps) {
    const Orienting& job = steps.job;
    steps.for_each(steps.len, [&](u32 row) {
        Face face = job.faces[row];
        if (face.edges[0] == NO_SLOT && face.copies != NO_SLOT) {
            // The last copy stands in for the second time that a face counts.
            const ItemSlot copies = job.copies.slots[face.copies];
            const Face first = job.faces[owner_of(copies)];
            if (copies.sum == row && abs(first.way) == 2) face = first;
        }
        const auto [a, b, c] = face.rows.items;
        job.mesh.corners[row] = {a,
                                 face.way > 0   ? b
                                 : face.way < 0 ? c
                                                : a,
                                 face.way > 0   ? c
                                 : face.way < 0 ? b
                                                : a};
        u32 rims = 0;
#pragma unroll
        for (u32 i = 0; i < 3; ++i) {
            if (face.way == 0 || job.edges.slots[face.edges[i]].sum == 0) continue;
            const u32 corner = face.way > 0 ? i : 2 - i, member = steps.member_of(row);
            rims |= 1 << corner;
            set_flags(steps.progress.has_rim, 1);
            if (job.edges.slots[face.edges[i]].count > 2) {
                set_flags(steps.progress.has_tangles, 1);
                atomicAdd(&job.rim.summaries[member].tangles, 1);
            }
            u32* count = &job.rim.summaries[member].rim_edges;
            const u32 place = __ldcg(count) > MOST_RIM_EDGES ? MOST_RIM_EDGES : atomicAdd(count, 1);
            if (place < MOST_RIM_EDGES)
                job.listed[rim_start(job.mesh, member) + place] = 3 * row + corner;
        }
        job.rims[row] = rims;
    });
    steps.barrier.wait();
    if (!steps.progress.has_rim) return;

    // In the order of the faces, so that every run rounds alike.
    steps.for_each(3 * steps.len, [&](u32 corner) {
        if (!(job.rims[corner / 3] >> corner % 3 & 1)) return;
        const u32 member = steps.member_of(corner / 3), start = rim_start(job.mesh, member);
        const u32 len = job.rim.summaries[member].rim_edges;
        if (len > MOST_RIM_EDGES) return;
        u32 rank = 0;
        for (u32 i = 0; i < len; ++i) rank += job.listed[start + i] < corner;
        const Array<u32, 3>& rows = job.mesh.corners[corner / 3];
        job.rim.edges[start + rank] = {job.mesh.vertices[rows[corner % 3]],
                                       job.mesh.vertices[rows[(corner + 1) % 3]]};
    });
}
