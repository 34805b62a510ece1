// Signs the voxels of a mesh's band, with a warp to a leaf. It puts off those that one winding
// number does not settle.

// From a leaf's first voxel.
inline __device__ float3 to_seed() { return {SEED_X, SEED_Y, SEED_Z}; }
inline __device__ float3 to_middle() { return splat(3.5f); }

__device__ bool is_wanted(const Signs& signs, const f32* value) {
    return !signs.fills_in || isnan(*value);
}

__device__ void apply(const Signs& signs, f32* value, f32 number) {
    if (signs.fills_in) {
        if (isnan(*value)) *value = THRESHOLD - fabsf(number);
    } else if (fabsf(number) > THRESHOLD) {
        // Unlike a load and a store, this waits for nothing.
        atomicOr(reinterpret_cast<u32*>(value), 1u << 31);
    }
}

// The most that `length` of rim, `distance` from a seed, changes the winding number within the
// leaf.
__device__ f32 drift_from(f32 length, f32 distance, bool is_straight) {
    const f32 gap = distance - SEED_REACH;
    const f32 slope =
        __fdividef(fminf(__fdividef(length, gap), is_straight ? PI : unbounded()), gap);
    return gap > 0 ? slope * (SEED_REACH / (4 * PI)) : unbounded();
}

// Finds the winding number at a leaf's seed, its drift, and the faces near the leaf. Each lane
// looks at its own part or facet.
struct Survey {
    struct Visit {
        u32 index;
    };

    const DeviceMesh& mesh;
    float3 middle, seed;
    Pile<u32> faces;
    f32 number = 0, drift = 0;

    __device__ bool meets_leaf(const Bounds& bounds) const {
        return most(abs(xyz(bounds.centre) - middle) - xyz(bounds.half)) <= LEAF_REACH;
    }

    __device__ Visit look_at_parts(Visit own) {
        if (own.index == DONE) return own;
        const Disc disc = load_constant(mesh.discs + own.index);
        const Moments moments = load_constant(mesh.moments + own.index);
        const u32 link = __ldg(&mesh.bounds[own.index].link);
        const f32 distance = length(xyz(disc.centre) - seed) - disc.radius;
        const bool is_rim_near = moments.rim > 0 && distance - SEED_REACH <= disc.radius;
        if (!is_far(disc, seed) || is_rim_near) return {link};
        // Beyond that reach, no face lies between the seed and a voxel.
        if (distance <= SEED_REACH && meets_leaf(load_constant(mesh.bounds + own.index)))
            return {link};
        number += winding_of(disc, moments, seed);
        if (moments.rim > 0) drift += drift_from(moments.rim, distance, false);
        return {DONE};
    }

    __device__ bool look_at_facets(Visit own) {
        faces.add(own.index != DONE && look_at_facet(own.index), own.index);
        return faces.len <= MOST_FACES;
    }

    // Whether it is near the leaf.
    __device__ bool look_at_facet(u32 place) {
        const Facet facet = load_constant(mesh.facets + place);
        const Corners at = corners_of(facet);
        number += winding_of(at, seed);
#pragma unroll
        for (u32 i = 0; i < 3; ++i) {
            if (!(facet.rims >> i & 1)) continue;
            const float3 edge = at[(i + 1) % 3] - at[i], apart = seed - at[i];
            drift +=
                drift_from(length(edge), length(apart - edge * nearest_along(edge, apart)), true);
        }
        const float3 low = least(least(at[0], at[1]), at[2]),
                     high = most(most(at[0], at[1]), at[2]);
        return most(most(low - middle, middle - high)) <= LEAF_REACH;
    }

    // Called by the whole warp, once the walk is over.
    __device__ bool settles_every_sign() {
        number = warp_sum(number), drift = warp_sum(drift);
        return drift + ERROR < fabsf(number - floorf(number) - 0.5f);
    }
};

// What lies behind a face, seen from a seed: past the face's plane, and the planes through the seed
// and each edge.
struct Shadow {
    float4 planes[4];
    // Of the winding number, on the way there. It is 0 if no voxel is past the face's plane.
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
        const float3 normal = {planes[3].x, planes[3].y, planes[3].z};
        const f32 farthest =
            dot(normal, to_middle() - to_seed()) + dot(abs(normal), splat(LEAF_REACH));
        if (volume != 0 && farthest >= planes[3].w) jump = volume < 0 ? 1 : -1;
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

// Of the parabola through a leaf's first voxel, its middle and its last: the weight of the
// `node`th.
inline __device__ f32 weight_of(u32 node, f32 step) {
    const f32 along = step / 3.5f - 1;
    return node == 1 ? 1 - along * along : along * (along + node - 1) / 2;
}

// A lane finds each of the 27 numbers. It is out of line, since it is rare.
__device__ __noinline__ void interpolate(const Signs& signs, const LeafOfBatch& own, f32 at_seed) {
    const u32 mine = min(lane_index(), 26u);
    const float3 node = float3{f32(mine / 9), f32(mine / 3 % 3), f32(mine % 3)} * 3.5f;
    const f32 exact = refined_winding(signs.faces.mesh, signs.rim, own.member,
                                      corner_of(signs.faces, own) + node, at_seed);
    // A lane has the same z in all words.
    f32 columns[9] = {};
#pragma unroll
    for (u32 i = 0; i < 27; ++i)
        columns[i / 3] += __shfl_sync(ALL_LANES, exact, i) * weight_of(i % 3, lane_index() % 8);
    f32* first = signs.values + Tree(signs.batch, own.member).first_row(*own.leaf);
    for_each_word(*own.leaf, [&](u32 word, bool is_active, u32 rank) {
        const float3 step = step_to(WARP * word + lane_index());
        f32 number = 0;
#pragma unroll
        for (u32 i = 0; i < 9; ++i)
            number += columns[i] * weight_of(i / 3, step.x) * weight_of(i % 3, step.y);
        if (is_active) apply(signs, first + rank, number);
    });
}

KERNEL __launch_bounds__(THREADS, 16) sign_leaves(__grid_constant__ const Signs signs) {
    __shared__ u32 faces[THREADS / WARP][MOST_FACES + WARP];
    if (thread_index() / WARP >= signs.leaves) return;
    const DeviceMesh& mesh = signs.faces.mesh;
    const LeafOfBatch own = leaf_of_batch(signs.batch, thread_index() / WARP);
    const auto values = [&] {
        return signs.values + Tree(signs.batch, own.member).first_row(*own.leaf);
    };
    if (signs.fills_in) {
        bool has_work = false;
        for (u32 rank = lane_index(); rank < voxel_count(*own.leaf); rank += WARP)
            has_work |= is_wanted(signs, values() + rank);
        if (!__any_sync(ALL_LANES, has_work)) return;
    }
    const float3 corner = corner_of(signs.faces, own), seed = corner + to_seed();
    Survey survey = {mesh, corner + to_middle(), seed, {faces[warp_index()]}};
    const bool is_whole = walk_abreast({root_of(mesh, own.member)}, survey);
    if (!is_whole || !survey.settles_every_sign()) {
        if (is_whole && survey.faces.len == 0 && survey.drift < SMOOTH_DRIFT &&
            is_listed(signs.rim, own.member))
            return interpolate(signs, own, survey.number);
        if (lane_index() == 0)
            signs.put_off[atomicAdd(signs.put_off_len, 1)] = thread_index() / WARP;
        return;
    }

    f32 jumps[LEAF_WORDS] = {};
    const float3 first_step = corner - seed + step_to(lane_index());
    for (u32 first = 0; first < survey.faces.len; first += WARP) {
        Shadow mine = {};
        if (first + lane_index() < survey.faces.len)
            mine.cast(
                corners_of(load_constant(mesh.facets + survey.faces.entries[first + lane_index()])),
                seed);
        for (u32 lanes = __ballot_sync(ALL_LANES, mine.jump != 0); lanes != 0; lanes &= lanes - 1) {
            const Shadow shadow = mine.of_lane(__ffs(lanes) - 1);
#pragma unroll
            for (u32 word = 0; word < LEAF_WORDS; ++word)
                jumps[word] += shadow.jump_to(first_step + step_to(WARP * word));
        }
    }
    f32* first = values();
    for_each_word(*own.leaf, [&](u32 word, bool is_active, u32 rank) {
        if (is_active) apply(signs, first + rank, survey.number + jumps[word]);
    });
}
