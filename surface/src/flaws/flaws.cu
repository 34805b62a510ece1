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
    if (lane_index() >= LEAF_WORDS) return;
    word_of(job.flaws[number], lane_index()) = flaws;
    if (job.doubts) word_of(job.doubts[number], lane_index()) = doubts;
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

// Whether both sides of the nearest face are inside, or both outside.
__device__ bool is_buried(const DeviceMesh& mesh, u32 root, float3 voxel) {
    NearestWithArea nearest = {{{}, mesh, voxel, BESIDE * BESIDE}};
    descend<false>(mesh, root, nearest);
    if (nearest.place == NO_FACE) return true;
    const Corners at = corners_of(load_constant(mesh.facets + nearest.place));
    const float3 contact = contact_with<true>(mesh.facets + nearest.place, voxel).point;
    const float3 to_middle = (at[0] + at[1] + at[2]) * (1 / 3.f) - contact, normal = normal_of(at);
    const float3 point = contact + to_middle * fminf(INWARD / length(to_middle), 1);
    const f32 depth = fmaxf(PROBE, most(abs(point)) * 0x1p-21f);
    bool is_exposed = false;
#pragma unroll 1
    for (f32 side = -1; side <= 1; side += 2)
        is_exposed ^=
            fabsf(winding_number(mesh, root, point + normal * (side * depth))) > THRESHOLD;
    return !is_exposed;
}

KERNEL __launch_bounds__(THREADS)
    find_buried(__grid_constant__ const Flaws job, __grid_constant__ const DeviceFaces faces) {
    __shared__ u16 lists[THREADS / WARP][LEAF_VOXELS];
    const u64 number = thread_index() / WARP;
    if (number >= job.distances.leaves) return;
    const u32 len = list_voxels(job.doubts[number], lists[warp_index()]);
    for (u32 rank = lane_index(); rank < len; rank += WARP) {
        const LeafOfBatch own = leaf_of_batch(job.distances.batch, number);
        const u32 offset = lists[warp_index()][rank];
        const float3 voxel = corner_of(faces, own) + step_to(offset);
        if (!is_buried(faces.mesh, root_of(faces.mesh, own.member), voxel)) continue;
        atomicOr(&word_of(job.flaws[number], offset / WARP), 1u << offset % WARP);
        raise_once(job);
    }
}
