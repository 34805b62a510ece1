// Joining faces into patches, and their vote.

inline __device__ Array<u32, 3> sorted(const Array<u32, 3>& rows) {
    const u32 low = min(min(rows[0], rows[1]), rows[2]), high = max(max(rows[0], rows[1]), rows[2]);
    return {low, rows[0] ^ rows[1] ^ rows[2] ^ low ^ high, high};
}

inline __device__ u64 edge_key(u32 a, u32 b) { return u64(min(a, b)) << 32 | max(a, b); }

inline __device__ void clear(Steps& steps) {
    const Orienting& job = steps.job;
    const auto clear_table = [&](const ItemTable& table) {
        steps.for_each(table.len, [&](u32 at) { table.slots[at] = {}; });
    };
    clear_table(job.places), clear_table(job.copies), clear_table(job.edges);
    steps.for_each(2 * steps.len, [&](u32 node) { job.links[node] = 0; });
    steps.for_each(steps.len, [&](u32 row) { job.patches[row] = {}; });
    steps.for_each(job.mesh.members.len, [&](u32 member) { job.rim.summaries[member] = {}; });
    steps.barrier.wait();
}

inline __device__ void join_vertices(Steps& steps) {
    const Orienting& job = steps.job;
    steps.for_each(first_row(job.vertex_members, job.vertex_members.len), [&](u32 row) {
        const u32 member = member_holding(job.vertex_members, row);
        const float3 at = xyz(job.mesh.vertices[row]);
        const auto bits = [](f32 value) -> u64 { return value == 0 ? 0 : __float_as_uint(value); };
        const u64 key = scrambled(bits(at.x) << 32 | bits(at.y)) + (bits(at.z) << 32 | member);
        job.places_of_vertices[row] = claim(job.places, key, row, [&](u32 other) {
            const float3 theirs = xyz(job.mesh.vertices[other]);
            return at.x == theirs.x && at.y == theirs.y && at.z == theirs.z &&
                   member_holding(job.vertex_members, other) == member;
        });
    });
    steps.barrier.wait();

    steps.for_each(steps.len, [&](u32 row) {
        const auto joined = [&](u32 corner) {
            return owner_of(
                job.places.slots[job.places_of_vertices[job.mesh.corners[row][corner]]]);
        };
        job.faces[row] = {{joined(0), joined(1), joined(2)}};
    });
    steps.barrier.wait();
}

inline __device__ void find_patches(Steps& steps) {
    const Orienting& job = steps.job;
    steps.for_each(steps.len, [&](u32 row) {
        const Array<u32, 3> rows = job.faces[row].rows, key = sorted(rows);
        job.faces[row].copies = NO_SLOT;
        if (key[0] == key[1] || key[1] == key[2]) return;
        const u32 at =
            claim(job.copies, scrambled(edge_key(key[0], key[1])) + key[2], row, [&](u32 other) {
                const Array<u32, 3> theirs = sorted(job.faces[other].rows);
                return theirs[0] == key[0] && theirs[1] == key[1] && theirs[2] == key[2];
            });
        const bool ascends = way_along(rows, 0) + way_along(rows, 1) + way_along(rows, 2) > 0;
        atomicOr(&job.copies.slots[at].bits, ascends ? 1 : 2);
        atomicMax(&job.copies.slots[at].sum, i32(row));
        job.faces[row].copies = at;
    });
    steps.barrier.wait();

    const auto key_of = [&](u32 corner) {
        const Array<u32, 3>& rows = job.faces[corner / 3].rows;
        return edge_key(rows[corner % 3], rows[(corner + 1) % 3]);
    };
    steps.for_each(3 * steps.len, [&](u32 corner) {
        Face& face = job.faces[corner / 3];
        u32 at = NO_SLOT;
        if (face.copies != NO_SLOT && owner_of(job.copies.slots[face.copies]) == corner / 3) {
            const u64 key = key_of(corner);
            at = claim(job.edges, key, corner, [&](u32 other) { return key_of(other) == key; });
            atomicXor(&job.edges.slots[at].bits, corner);
        }
        face.edges[corner % 3] = at;
    });
    steps.barrier.wait();

    steps.for_each(3 * steps.len, [&](u32 corner) {
        const u32 row = corner / 3, at = job.faces[row].edges[corner % 3];
        if (at == NO_SLOT) return;
        const ItemSlot edge = job.edges.slots[at];
        const u32 mate = edge.bits ^ corner;
        if (edge.count != 2) {
            set_flags(steps.progress.has_border, 1);
        } else if (mate < corner) {
            const bool disagree = way_along(job.faces[row].rows, corner % 3) ==
                                  way_along(job.faces[mate / 3].rows, mate % 3);
            for (u32 side = 0; side < 2; ++side)
                Forest{job.links}.join(2 * row + side, 2 * (mate / 3) + (side ^ disagree));
        }
    });
    steps.barrier.wait();
}

// What some faces add to their patch.
struct Tally {
    u32 patch = NO_FACE, faces = 0, flags = 0, border = 0;
    f64 area = 0, vote = 0, volume = 0;

    __device__ void add_to(Patch* patches) const {
        if (faces == 0) return;
        Patch& to = patches[patch];
        atomicAdd(&to.area, area), atomicAdd(&to.vote, vote), atomicAdd(&to.volume, volume);
        atomicAdd(&to.faces, faces), set_flags(to.flags, flags);
        if (border > 0) atomicAdd(&to.border, i32(border));
    }

    // Called by one whole warp. Most meshes are one patch, for which the lanes need not queue.
    __device__ void add_together(Patch* patches) const {
        const u32 least = warp_min(patch);
        if (__any_sync(ALL_LANES, faces > 0 && patch != least)) return add_to(patches);
        const u32 all_flags = warp_reduce(flags, [](u32 a, u32 b) { return a | b; });
        const Tally all = {least,          warp_sum(faces), all_flags,       warp_sum(border),
                           warp_sum(area), warp_sum(vote),  warp_sum(volume)};
        if (lane_index() == 0) all.add_to(patches);
    }
};

inline __device__ void measure_patches(Steps& steps) {
    const Orienting& job = steps.job;
    Tally tally;
    steps.for_each(steps.len, [&](u32 row) {
        const Face face = job.faces[row];
        if (face.edges[0] == NO_SLOT) return;
        const auto [patch, way] = steps.standing_of(row);
        if (patch != tally.patch) tally.add_to(job.patches), tally = {patch};

        const Corners at = corners_at(job.mesh, face.rows);
        const double3 a = widened(at[0]);
        const double3 flux = cross(widened(at[1]) - a, widened(at[2]) - a) * 0.5;
        const double3 origin = widened(xyz(job.mesh.vertices[job.faces[patch].rows[0]]));
        const ItemSlot copies = job.copies.slots[face.copies];
        const bool is_one_sided = copies.bits != 3;
        tally.faces += 1;
        tally.area += length(flux);
        tally.vote += way * length(flux) * (is_one_sided ? 1 : TWO_SIDED_VOTE);
        tally.volume += way * dot(a - origin, flux) / 3;
        tally.flags |= (is_one_sided ? HAS_ONE_SIDED : 0) | (copies.count == 1 ? HAS_SINGLE : 0);
#pragma unroll
        for (u32 i = 0; i < 3; ++i) {
            const u32 count = job.edges.slots[face.edges[i]].count;
            if (count != 2)
                tally.border += 1, tally.flags |= count == 1 ? HAS_FREE_EDGE : HAS_JUNCTION;
        }
        if (is_one_sided) set_flags(steps.summary_of(row).flags, HAS_ONE_SIDED);
    });
    tally.add_together(job.patches);
    steps.barrier.wait();
}

// Flat, with junctions all around.
inline __device__ bool may_be_wall(const Patch& patch) {
    return (patch.flags & (HAS_FREE_EDGE | HAS_JUNCTION)) == HAS_JUNCTION &&
           fabs(patch.volume) <= flat_volume(patch);
}

inline __device__ void vote(Steps& steps) {
    steps.step_by_patch([&](u32, Patch& patch, Summary& summary) {
        const bool is_double_wall = may_be_wall(patch) && !(patch.flags & HAS_ONE_SIDED) &&
                                    __ldcg(&summary.flags) & HAS_ONE_SIDED;
        patch.way = is_double_wall ? 0 : patch.vote < -TIED_VOTE * patch.area ? -1 : 1;
        if (__ldcg(&summary.patches) < 2) atomicAdd(&summary.patches, 1);
        if (patch.border == 0) set_flags(summary.flags, HAS_CLOSED);
        if (patch.way * patch.volume >= -flat_volume(patch)) return;
        patch.flags |= IS_INSIDE_OUT;
        set_flags(summary.flags, IS_INSIDE_OUT);
        set_flags(steps.progress.needs_review, 1);
    });
}
