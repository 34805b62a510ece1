// Takes a mesh in, gives it the shape of a point tree over its faces' centres, and fits the parts
// to the faces from the bottom up.

// A thread owns a vertex.
KERNEL take_vertices(const f32* given, u32 len, Array<f32, 3>* vertices, u32* alarm) {
    if (thread_index() >= len) return;
    const float3 vertex = load_row(given, thread_index());
    if (!is_within(vertex, REACH)) raise(alarm);
    vertices[thread_index()] = array(is_within(vertex, REACH) ? vertex : float3{});
}

// A thread owns a face.
KERNEL take_faces(DeviceMesh mesh, Members vertices, const u32* indices, Array<f32, 3>* centres,
                  u32* alarm) {
    const u32 row = thread_index();
    if (row >= first_row(mesh.members, mesh.members.len)) return;
    const u32 member = member_holding(mesh.members, row), len = rows_in(vertices, member);
    Array<u32, 3> rows;
#pragma unroll
    for (u32 i = 0; i < 3; ++i) {
        const u32 index = indices[DIMENSIONS * row + min(i, DIMENSIONS - 1)];
        if (index >= len) raise(alarm);
        rows[i] = first_row(vertices, member) + min(index, len - 1);
    }
    mesh.corners[row] = rows;
    const Corners at = corners_at(mesh, rows);
    centres[row] =
        array((least(least(at[0], at[1]), at[2]) + most(most(at[0], at[1]), at[2])) * 0.5f);
}

__device__ u32 member_of_slot(const DeviceMesh& mesh, u32 slot) {
    return last_start_at_or_before(slot, mesh.members.len,
                                   [&](u32 member) { return first_leaf(mesh, member); });
}

// Makes a part the node or the leaf of `link`. A leaf has the slot `leaf`.
inline __device__ void adopt(const DeviceMesh& mesh, u32 part, u32 link, u32 leaf) {
    mesh.bounds[part].link = link;
    (link & LEAF ? mesh.homes[leaf].leaf : mesh.homes[link].node) = part;
}

// How often a ray meets a box with these sides, but for a factor.
inline __device__ f32 surface_of(float3 sides) {
    return DIMENSIONS == 2 ? sides.x + sides.y
                           : sides.x * sides.y + sides.y * sides.z + sides.z * sides.x;
}

// A thread owns a slot, and a facet. It lists the `subtrees` of split.cu, unless that is null.
KERNEL take_shape(DeviceMesh mesh, DeviceTree shape, u32* subtrees) {
    const u32 slot = thread_index();
    if (slot < first_row(mesh.members, mesh.members.len))
        mesh.facets[slot].index = shape.packed[slot].index;
    if (slot >= shape.slots) return;
    const u32 member = member_of_slot(mesh, slot), root = root_of(mesh, member);
    if (2 * slot == root) adopt(mesh, root, shape.roots[member].link, slot);
    if (2 * slot >= root) return;
    for (u32 side = 0; side < 2; ++side)
        adopt(mesh, 2 * slot + side, shape.nodes[slot][side].link, slot + side);

    const auto is_small = [&](u32 node) {
        return shape.ties[node].span[1] - shape.ties[node].span[0] <= SUBTREE_FACES;
    };
    if (subtrees && is_small(slot) &&
        (slot == shape.roots[member].link || !is_small(shape.ties[slot].parent)))
        subtrees[1 + atomicAdd(subtrees, 1)] = slot;
}

// All that is known of a part.
struct Fit {
    float3 low, high;
    Disc disc;
    Moments moments;

    static __device__ Fit of_face(const Corners& at, f32 rim) {
        const float3 centre = (at[0] + at[1] + at[2]) * (1 / 3.f), flux = flux_of(at);
        Fit fit = {least(least(at[0], at[1]), at[2]), most(most(at[0], at[1]), at[2])};
        const float3 normal = fit.take_flux(flux),
                     from = DIMENSIONS == 2 ? (at[0] + at[1]) * 0.5f : centre;
        fit.disc.centre = array(from), fit.moments.rim = rim;
#pragma unroll
        for (u32 i = 0; i < 3; ++i) {
            fit.disc.radius = fmaxf(fit.disc.radius, length(at[i] - from));
            fit.disc.thickness = fmaxf(fit.disc.thickness, fabsf(dot(at[i] - from, normal)));
        }
        return fit;
    }

    __device__ float3 flux() const { return xyz(disc.normal) * moments.flux; }

    __device__ float3 take_flux(float3 sum) {
        moments.flux = norm3df(sum.x, sum.y, sum.z);
        const float3 normal = moments.flux > 1e-30f ? sum * (1 / moments.flux) : float3{0, 0, 1};
        disc.normal = array(normal);
        return normal;
    }

    // How far it reaches down and up along `normal`, from `origin`.
    __device__ float2 extent(float3 origin, float3 normal) const {
        const f32 of_box = dot((low + high) * 0.5f - origin, normal),
                  of_disc = dot(xyz(disc.centre) - origin, normal);
        const f32 by_box = dot(high - low, abs(normal)) / 2;
        const f32 by_disc = fminf(
            disc.thickness + disc.radius * length(cross(xyz(disc.normal), normal)), disc.radius);
        return {fmaxf(of_box - by_box, of_disc - by_disc),
                fminf(of_box + by_box, of_disc + by_disc)};
    }

    __device__ void take_in(const Fit& part) {
        const float3 shift = xyz(part.disc.centre) - xyz(disc.centre), flux = part.flux();
        const float3 corner =
            most(abs(part.low - xyz(disc.centre)), abs(part.high - xyz(disc.centre)));
        disc.radius = fmaxf(disc.radius, fminf(length(shift) + part.disc.radius, length(corner)));
        moments.rim += part.moments.rim;
        moments.straight = array(xyz(moments.straight) + xyz(part.moments.straight) + shift * flux);
        moments.mixed = array(xyz(moments.mixed) + xyz(part.moments.mixed) + mixed(shift, flux) +
                              mixed(flux, shift));
    }

    static __device__ Fit of_both(const Fit& a, const Fit& b) {
        Fit fit = {least(a.low, b.low), most(a.high, b.high)};
        const float3 normal = fit.take_flux(a.flux() + b.flux()),
                     middle = (fit.low + fit.high) * 0.5f;
        const float2 of_a = a.extent(middle, normal), of_b = b.extent(middle, normal);
        const f32 down = fminf(of_a.x, of_b.x), up = fmaxf(of_a.y, of_b.y);
        fit.disc.centre = array(middle + normal * ((down + up) / 2));
        fit.disc.thickness = (up - down) / 2;
        fit.take_in(a), fit.take_in(b);
        return fit;
    }

    __device__ void store(const DeviceMesh& mesh, u32 part, u32 after) const {
        const float3 slack = most(abs(low), abs(high)) * SLACK;
        Disc wider = disc;
        wider.radius += most(slack), wider.thickness += most(slack);
        mesh.bounds[part] = {array((low + high) * 0.5f), mesh.bounds[part].link,
                             array((high - low) * 0.5f + slack), after};
        mesh.discs[part] = wider, mesh.moments[part] = moments;
    }
};

// It also writes the facet's corners.
__device__ Fit fit_facet(const DeviceMesh& mesh, u32 member, u32 place, const u8* rims_of_faces) {
    const u32 index = mesh.facets[place].index, row = first_row(mesh.members, member) + index;
    const Corners at = corners_at(mesh, mesh.corners[row]);
    const u32 rims = rims_of_faces ? rims_of_faces[row] : 0;
    f32 rim = 0;
#pragma unroll
    for (u32 i = 0; i < 3; ++i) {
        if (rims >> i & 1) rim += length(at[(i + 1) % 3] - at[i]);
    }
    mesh.facets[place] = {array(at[0]), index, array(at[1]), rims, array(at[2])};
    return Fit::of_face(at, rim);
}

// A thread owns a leaf, and climbs for as long as it is the second to arrive at a node. The first
// leaves its fit, without slack, in `waiting`. Nothing happens if there is an `is_wanted`, and it
// is 0.
KERNEL fit_parts(DeviceMesh mesh, const u8* rims, const u32* is_wanted, u32 slots, Waiting* waiting,
                 u32* arrivals) {
    const u32 slot = thread_index();
    if (slot >= slots || (is_wanted && !*is_wanted)) return;
    const u32 member = member_of_slot(mesh, slot), root = root_of(mesh, member);
    if (2 * slot > root) return;
    u32 part = mesh.homes[slot].leaf, after = 2 * slot + 1;
    const u32 link = mesh.bounds[part].link, first = (link & ~LEAF) >> COUNT_BITS;
    Fit fit = {};
    for (u32 i = 0; i < link % (1 << COUNT_BITS); ++i) {
        const Fit own = fit_facet(mesh, member, first + i, rims);
        fit = i == 0 ? own : Fit::of_both(fit, own);
    }
    for (;; part = mesh.homes[part / 2].node) {
        fit.store(mesh, part, after);
        if (part == root) return;
        waiting[part] = {array(fit.low), fit.disc.radius, array(fit.high), fit.disc.thickness};
        __threadfence();
        const u32 others_after = atomicExch(arrivals + part / 2, after);
        if (others_after == 0) return;
        __threadfence();

        const Waiting tight = load_from_other_block(waiting + (part ^ 1));
        Fit other = {xyz(tight.low), xyz(tight.high),
                     load_from_other_block(mesh.discs + (part ^ 1)),
                     load_from_other_block(mesh.moments + (part ^ 1))};
        other.disc.radius = tight.radius, other.disc.thickness = tight.thickness;
        // In one order whoever comes second, so that every run rounds alike.
        fit = Fit::of_both(part % 2 ? other : fit, part % 2 ? fit : other);
        after = max(after, others_after);
    }
}
