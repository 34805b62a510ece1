// Negates the distances inside a mesh: a warp to a leaf, and then a thread to each voxel of the
// leaves that were left.

constexpr u32 STACK_PLACES = 256;
constexpr u32 WAITING_PLACES = 2 * LEAF_FACES * WARP;

__device__ double3 middle_of(const Directory& batch, u32 member) {
    const IndexBox& bounds = batch.members[member].census.bounds;
    return xyz((bounds.min >> 1) + (bounds.max >> 1));
}

// A leaf's first voxel, as the tree counts.
__device__ float3 corner_of(const Directory& batch, const LeafOfBatch& own) {
    return narrowed(xyz(own.leaf->min >> LEAF_LOG2 << LEAF_LOG2) - middle_of(batch, own.member));
}

__device__ float3 step_to(u32 offset) {
    return {f32(offset / 64), f32(offset / 8 % 8), f32(offset % 8)};
}

// A thread owns a vertex.
KERNEL localize(Directory batch, const Placement* placements, Members members, const u8* given,
                u32 is_double, Array<f32, 3>* local) {
    const u64 row = thread_index();
    if (row >= first_row<u64>(members, members.len)) return;
    const u32 member = member_holding(members, row);
    const double3 step = load_position(given, is_double, row) - xyz(placements[member].origin);
    local[row] = array(narrowed(to_voxels(placements[member], step) - middle_of(batch, member)));
}

// The most that `length` of rim, `distance` from a seed, changes the winding number within the
// leaf.
__device__ f32 drift_from(f32 length, f32 distance, bool is_straight) {
    const f32 gap = distance - SEED_REACH;
    const f32 slope = fminf(length / (gap * gap), is_straight ? PI / gap : unbounded());
    return gap > 0 ? SEED_REACH * slope / (4 * PI) : unbounded();
}

// One walk for a whole warp, in which two lanes take the parts of each node on a shared stack.
// Facets wait until there is one for each lane. It finds the winding number at the seed, its drift,
// and the faces near the leaf.
struct Survey {
    const DeviceMesh& mesh;
    float3 middle, seed;
    u32 *stack, *waiting, *faces;
    u32 faces_len = 0;
    f32 number = 0, drift = 0;

    // Its link if it must be opened, and else DONE.
    __device__ u32 look_at_part(u32 part) {
        const Bounds bounds = load_constant(mesh.bounds + part);
        const Disc disc = load_constant(mesh.discs + part);
        const Moments moments = load_constant(mesh.moments + part);
        const f32 distance = length(xyz(disc.centre) - seed) - disc.radius;
        const bool is_rim_near = moments.rim > 0 && distance - SEED_REACH <= disc.radius;
        const bool meets_leaf =
            most(abs(xyz(bounds.centre) - middle) - xyz(bounds.half)) <= LEAF_REACH;
        if (!is_far(disc, seed) || is_rim_near || meets_leaf) return bounds.link;
        number += winding_of(disc, moments, seed);
        if (moments.rim > 0) drift += drift_from(moments.rim, distance, false);
        return DONE;
    }

    // Whether it is near the leaf.
    __device__ bool look_at_facet(u32 place) {
        const Facet facet = load_constant(mesh.facets + place);
        const Corners at = corners_of(facet);
        number += winding_of(at, seed);
#pragma unroll
        for (u32 i = 0; i < 3; ++i) {
            if (!(facet.rims >> i & 1)) continue;
            const float3 edge = at[(i + 1) % 3] - at[i], to_seed = seed - at[i];
            drift += drift_from(length(edge), length(to_seed - edge * nearest_along(edge, to_seed)),
                                true);
        }
        const float3 low = least(least(at[0], at[1]), at[2]),
                     high = most(most(at[0], at[1]), at[2]);
        return most(most(low - middle, middle - high)) <= LEAF_REACH;
    }

    // Whether it settles every sign.
    __device__ bool run(u32 root) {
        const auto append = [](u32* list, u32& len, bool has_one, u32 entry) {
            const u32 lanes = __ballot_sync(ALL_LANES, has_one);
            if (has_one) list[len + __popc(lanes & ((1u << lane_index()) - 1))] = entry;
            len += __popc(lanes);
        };
        // Neighbouring lanes share an entry if there are `lanes_each`.
        const auto take = [](const u32* list, u32& len, u32 lanes_each) {
            __syncwarp();
            const bool has_one = lane_index() / lanes_each < len;
            len -= min(len, WARP / lanes_each);
            const u32 entry = has_one ? list[len + lane_index() / lanes_each] : DONE;
            __syncwarp();
            return entry;
        };
        u32 len = 0, waiting_len = 0;
        for (u32 part = lane_index() == 0 ? root : DONE;;) {
            const u32 link = part == DONE ? DONE : look_at_part(part);
            append(stack, len, !(link & LEAF), link);
            const u32 facets = link & LEAF && link != DONE ? link % (1 << COUNT_BITS) : 0;
            for (u32 i = 0; __any_sync(ALL_LANES, i < facets); ++i)
                append(waiting, waiting_len, i < facets, ((link & ~LEAF) >> COUNT_BITS) + i);
            while (waiting_len >= (len > 0 ? WARP : 1)) {
                const u32 place = take(waiting, waiting_len, 1);
                append(faces, faces_len, place != DONE && look_at_facet(place), place);
                if (faces_len > MOST_FACES) return false;
            }
            if (len == 0) break;
            if (len > STACK_PLACES - WARP) return false;
            const u32 node = take(stack, len, 2);
            part = node == DONE ? DONE : 2 * node + lane_index() % 2;
        }
        __syncwarp();
        number = warp_sum(number);
        return warp_sum(drift) < fabsf(number - floorf(number) - 0.5f) + ALLOWED_DOUBT;
    }
};

// What lies behind a face, seen from a seed: past the face's plane, and the planes through the seed
// and each edge.
struct Shadow {
    float4 planes[4];
    // Of the winding number, on the way there. It is 0 if the face's plane misses the leaf.
    f32 jump = 0;

    __device__ void cast(const Corners& at, float3 seed) {
        const double3 a = widened(at[0]) - widened(seed), b = widened(at[1]) - widened(seed),
                      c = widened(at[2]) - widened(seed);
        const double3 normals[] = {cross(b, c), cross(c, a), cross(a, b), cross(b - a, c - a)};
        const f64 volume = dot(a, normals[3]);
#pragma unroll
        for (u32 i = 0; i < 4; ++i) {
            const float3 normal = narrowed(normals[i]) * (volume < 0 ? -1.f : 1.f);
            // A wall itself belongs to just one of the two faces that share it.
            const bool owns = (normal.x != 0 ? normal.x : normal.y != 0 ? normal.y : normal.z) > 0;
            planes[i] = {normal.x, normal.y, normal.z,
                         i == 3 ? f32(fabs(volume))
                         : owns ? -1e-37f
                                : 0};
        }
        if (volume != 0 && fabs(volume) <= SEED_REACH * length(normals[3]))
            jump = volume < 0 ? 1 : -1;
    }

    // Called by one whole warp.
    __device__ Shadow of_lane(u32 lane) const {
        const auto theirs = [&](f32 own) { return __shfl_sync(ALL_LANES, own, lane); };
        Shadow shadow;
#pragma unroll
        for (u32 i = 0; i < 4; ++i)
            shadow.planes[i] = {theirs(planes[i].x), theirs(planes[i].y), theirs(planes[i].z),
                                theirs(planes[i].w)};
        shadow.jump = theirs(jump);
        return shadow;
    }

    __device__ f32 jump_to(float3 step) const {
        bool is_within = true;
#pragma unroll
        for (const float4& plane : planes)
            is_within &=
                __fmaf_rn(plane.x, step.x, __fmaf_rn(plane.y, step.y, __fmul_rn(plane.z, step.z))) >
                plane.w;
        return is_within ? jump : 0;
    }
};

KERNEL __launch_bounds__(THREADS, 16)
    sign_leaves(__grid_constant__ const DeviceMesh mesh, Directory batch, u64 leaves,
                f32* distances, u32* left, u32* left_len) {
    __shared__ u32 stacks[THREADS / WARP][STACK_PLACES], waiting[THREADS / WARP][WAITING_PLACES],
        faces[THREADS / WARP][MOST_FACES + WARP];
    if (thread_index() / WARP >= leaves) return;
    const LeafOfBatch own = leaf_of_batch(batch, thread_index() / WARP);
    const float3 corner = corner_of(batch, own), seed = corner + float3{SEED_X, SEED_Y, SEED_Z};
    Survey survey = {mesh,
                     corner + splat(3.5f),
                     seed,
                     stacks[warp_index()],
                     waiting[warp_index()],
                     faces[warp_index()]};
    if (!survey.run(root_of(mesh, own.member))) {
        if (lane_index() == 0) left[atomicAdd(left_len, 1)] = thread_index() / WARP;
        return;
    }

    f32 jumps[LEAF_WORDS] = {};
    const float3 first_step = corner - seed + step_to(lane_index());
    for (u32 first = 0; first < survey.faces_len; first += WARP) {
        Shadow mine = {};
        if (first + lane_index() < survey.faces_len)
            mine.cast(corners_of(load_constant(mesh.facets + survey.faces[first + lane_index()])),
                      seed);
        for (u32 lanes = __ballot_sync(ALL_LANES, mine.jump != 0); lanes != 0; lanes &= lanes - 1) {
            const Shadow shadow = mine.of_lane(__ffs(lanes) - 1);
#pragma unroll
            for (u32 word = 0; word < LEAF_WORDS; ++word)
                jumps[word] += shadow.jump_to(first_step + step_to(WARP * word));
        }
    }
    distances += Tree(batch, own.member).first_row(*own.leaf);
    for_each_word(*own.leaf, [&](u32 word, bool is_active, u32 rank) {
        if (is_active && fabsf(survey.number + jumps[word]) > 0.5f)
            distances[rank] = -distances[rank];
    });
}

KERNEL __launch_bounds__(THREADS)
    sign_voxels(__grid_constant__ const DeviceMesh mesh, Directory batch, f32* distances,
                const u32* left, const u32* left_len) {
    __shared__ u16 lists[THREADS / WARP][LEAF_VOXELS];
    // Leaves vary fastest, since most have no voxels for their last warps.
    for (u64 item = thread_index() / WARP; item < u64(*left_len) * LEAF_WORDS;
         item += thread_count() / WARP) {
        const LeafOfBatch own = leaf_of_batch(batch, left[item % *left_len]);
        const u32 rank = item / *left_len * WARP + lane_index();
        __syncwarp();
        if (rank >= list_voxels(own.leaf->mask, lists[warp_index()])) continue;
        const float3 voxel = corner_of(batch, own) + step_to(lists[warp_index()][rank]);
        f32& distance = distances[Tree(batch, own.member).first_row(*own.leaf) + rank];
        if (fabsf(winding_number(mesh, root_of(mesh, own.member), voxel)) > 0.5f)
            distance = -distance;
    }
}
