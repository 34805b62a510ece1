// Finds the flaws that mod.rs describes. A warp owns a leaf.

// Plane `x` of a mask, as the voxels before or after each of its own along an axis have it. Those
// past the leaf come from `beyond`, which may be null.
template <u32 WAY>
__device__ u64 shifted(const Mask& own, const Mask* beyond, u32 x) {
    const auto theirs = [&](u32 x) { return beyond ? beyond->planes[x] : 0; };
    switch (WAY) {
        case 0:
            return x == 0 ? theirs(7) : own.planes[x - 1];
        case 1:
            return x == 7 ? theirs(0) : own.planes[x + 1];
        case 2:
            return own.planes[x] << 8 | theirs(x) >> 56;
        case 3:
            return own.planes[x] >> 8 | theirs(x) << 56;
        case 4:
            return (own.planes[x] << 1 & ~FIRST_COLUMN) | (theirs(x) >> 7 & FIRST_COLUMN);
        default:
            return (own.planes[x] & ~FIRST_COLUMN) >> 1 | (theirs(x) & FIRST_COLUMN) << 7;
    }
}

// Of plane `lane % 8`: the voxels that have a neighbour of the other sign, and those that have six.
struct Comparison {
    const SideBits& sides;
    const Leaf& leaf;
    // Each of the first six lanes has one neighbouring leaf.
    const Leaf* beside;
    u64 any = 0, all = ~0ull;

    template <u32 WAY = 0>
    __device__ void run() {
        const Leaf* next = reinterpret_cast<const Leaf*>(__shfl_sync(ALL_LANES, u64(beside), WAY));
        const Mask& inside = sides.of_leaf(leaf);
        const u32 x = lane_index() % 8;
        const u64 active = shifted<WAY>(leaf.mask, next ? &next->mask : nullptr, x);
        const u64 theirs = shifted<WAY>(inside, next ? &sides.of_leaf(*next) : nullptr, x);
        const u64 differs = active & (theirs ^ inside.planes[x]);
        any |= differs, all &= differs;
        if constexpr (WAY < 5) run<WAY + 1>();
    }
};

__device__ u32& word_of(Mask& mask, u32 word) { return reinterpret_cast<u32*>(&mask)[word]; }

// The alarm is in the host's memory, where many writes would queue.
__device__ void raise_once(const Flaws& job) {
    if (!__ldcg(job.is_raised) && !atomicExch(job.is_raised, 1)) raise(job.alarm);
}

KERNEL __launch_bounds__(THREADS) find_flaws(__grid_constant__ const Flaws job) {
    const u64 number = thread_index() / WARP;
    if (number >= job.distances.leaves) return;
    const LeafOfBatch own = leaf_of_batch(job.distances.batch, number);
    const Tree tree(job.distances.batch, own.member);
    f32 mine[LEAF_WORDS];
    load_values(job.distances, own, mine);
    const Coord step = unit_step(lane_index() / 2), at = own.leaf->min >> LEAF_LOG2;
    const Coord back = {-step[0], -step[1], -step[2]};
    const SideBits sides = {job.sides, tree};
    Comparison found = {
        sides, *own.leaf,
        lane_index() < 6 ? tree.find_leaf(at + (lane_index() % 2 ? step : back)) : nullptr};
    found.run();

    const f32 per_size = 1 / job.sizes[own.member];
    u32 flaws = 0, doubts = 0;
    for_each_word(*own.leaf, [&](u32 word, bool is_active, u32 rank) {
        const auto has = [&](u64 planes) -> bool {
            return __shfl_sync(ALL_LANES, u32(planes >> word % 2 * WARP), word / 2) >>
                       lane_index() &
                   1;
        };
        const f32 distance = fabsf(mine[word]) * per_size;
        const bool is_opposed = has(found.any), is_speck = has(found.all) && distance <= ON_A_FACE;
        if (is_speck && job.mended) job.mended[tree.first_row(*own.leaf) + rank] *= -1;
        const u32 flawed = __ballot_sync(ALL_LANES, is_active && is_opposed && distance > BESIDE);
        const u32 doubted = __ballot_sync(ALL_LANES, is_speck || (!is_opposed && distance <= NEAR));
        if (lane_index() == word) flaws = flawed, doubts = doubted;
    });
    const bool has_doubts = job.doubts && __any_sync(ALL_LANES, doubts != 0);
    if (lane_index() >= LEAF_WORDS) return;
    word_of(job.flaws[number], lane_index()) = flaws;
    if (has_doubts) word_of(job.doubts[number], lane_index()) = doubts;
    if (has_doubts && lane_index() == 0) job.doubted[atomicAdd(job.doubted_len, 1)] = number;
    if (flaws) raise_once(job);
}

// The nearest face that has an area.
struct NearestWithArea : Nearest {
    __device__ void scan(u32 first, u32 count) {
        for (u32 at = first; at < first + count; ++at) {
            const float3 flux = flux_of(corners_of(load_constant(mesh.facets + at)));
            if (dot(flux, flux) > 0) Nearest::scan(at, 1);
        }
    }
};

// A point on a face, and a short step along its normal.
struct Probe {
    float3 point, step;

    // On the nearest face. False if there is none.
    __device__ bool place(const DeviceMesh& mesh, u32 root, float3 voxel) {
        NearestWithArea nearest = {{{}, mesh, voxel, BESIDE * BESIDE}};
        descend<false>(mesh, root, nearest);
        if (nearest.place == NO_FACE) return false;
        const Corners at = corners_of(load_constant(mesh.facets + nearest.place));
        const float3 contact = contact_with<true>(mesh.facets + nearest.place, voxel).point;
        const float3 to_middle = (at[0] + at[1] + at[2]) * (1 / 3.f) - contact;
        point = contact + to_middle * fminf(INWARD / length(to_middle), 1);
        step = normal_of(at) * fmaxf(PROBE, most(abs(point)) * 0x1p-21f);
        return true;
    }

    // Called by one whole warp.
    __device__ Probe of_lane(u32 lane) const {
        const auto theirs = [&](float3 own) -> float3 {
            return {__shfl_sync(ALL_LANES, own.x, lane), __shfl_sync(ALL_LANES, own.y, lane),
                    __shfl_sync(ALL_LANES, own.z, lane)};
        };
        return {theirs(point), theirs(step)};
    }
};

// Finds the winding numbers on both sides of a probe. Each lane looks at its own part or facet.
struct BothSides {
    struct Visit {
        u32 index;
    };

    const DeviceMesh& mesh;
    Probe probe;
    f32 front = 0, back = 0;

    __device__ Visit look_at_parts(Visit own) {
        if (own.index == DONE) return own;
        const Disc disc = load_constant(mesh.discs + own.index);
        const Moments moments = load_constant(mesh.moments + own.index);
        const u32 link = __ldg(&mesh.bounds[own.index].link);
        if (!is_far(disc, probe.point)) return {link};
        front += winding_of(disc, moments, probe.point + probe.step);
        back += winding_of(disc, moments, probe.point - probe.step);
        return {DONE};
    }

    __device__ bool look_at_facets(Visit own) {
        if (own.index == DONE) return true;
        const Corners at = corners_of(load_constant(mesh.facets + own.index));
        front += winding_of(at, probe.point + probe.step);
        back += winding_of(at, probe.point - probe.step);
        return true;
    }

    // Whether both are inside, or both outside. Called by one whole warp.
    __device__ bool are_alike(u32 root) {
        if (walk_abreast({root}, *this))
            return (fabsf(warp_sum(front)) > THRESHOLD) == (fabsf(warp_sum(back)) > THRESHOLD);
        // The warp's stack was too short, so two lanes walk alone.
        const float3 side = probe.point + probe.step * (lane_index() == 0 ? 1.f : -1.f);
        const bool is_inside =
            lane_index() < 2 && fabsf(winding_number(mesh, root, side)) > THRESHOLD;
        return __popc(__ballot_sync(ALL_LANES, is_inside)) != 1;
    }
};

// A leaf's doubts are dealt out to LEAF_WORDS warps, each of which takes its own one by one. Most
// meshes have only a few, and a thread that walked alone would keep the whole GPU waiting.
KERNEL __launch_bounds__(THREADS)
    find_buried(__grid_constant__ const Flaws job, __grid_constant__ const DeviceFaces faces) {
    __shared__ u16 lists[THREADS / WARP][LEAF_VOXELS];
    const u32 leaves = *job.doubted_len;
    for (u64 item = thread_index() / WARP; item < u64(leaves) * LEAF_WORDS;
         item += thread_count() / WARP) {
        const u32 number = job.doubted[item % leaves];
        const u32 rank = lane_index() * LEAF_WORDS + item / leaves;
        __syncwarp();
        const bool has_voxel = rank < list_voxels(job.doubts[number], lists[warp_index()]);
        const u32 offset = has_voxel ? lists[warp_index()][rank] : 0;
        const LeafOfBatch own = leaf_of_batch(job.distances.batch, number);
        const u32 root = root_of(faces.mesh, own.member);
        Probe probe = {};
        const bool has_face =
            has_voxel && probe.place(faces.mesh, root, corner_of(faces, own) + step_to(offset));
        bool is_buried = has_voxel;
        for (u32 lanes = __ballot_sync(ALL_LANES, has_face); lanes != 0; lanes &= lanes - 1) {
            const u32 lane = __ffs(lanes) - 1;
            const bool are_alike = BothSides{faces.mesh, probe.of_lane(lane)}.are_alike(root);
            if (lane == lane_index()) is_buried = are_alike;
        }
        if (!is_buried) continue;
        atomicOr(&word_of(job.flaws[number], offset / WARP), 1u << offset % WARP);
        raise_once(job);
    }
}
