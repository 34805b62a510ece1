// Signs the leaves that were put off, with a thread to each voxel.

// Finds the winding number at each lane's voxel. The lanes fetch a part or facet each, and then all
// go through those together.
struct Packet {
    struct Visit {
        u32 index;
        // Those that have opened the part above.
        u32 lanes;
    };

    union Fetched {
        struct {
            Disc disc;
            Moments moments;
        } part;
        Facet facet;
    };

    const DeviceMesh& mesh;
    float3 voxel;
    Fetched* fetched;
    f32 number = 0;

    // Calls `look(lane, is_wanted)` with the whole warp, for each lane that has a visit.
    template <class Look>
    __device__ void for_each(Visit own, Look look) {
        const u32 len = __popc(__ballot_sync(ALL_LANES, own.index != DONE));
        __syncwarp();
#pragma unroll 4
        for (u32 lane = 0; lane < len; ++lane)
            look(lane, __shfl_sync(ALL_LANES, own.lanes, lane) >> lane_index() & 1);
        __syncwarp();
    }

    __device__ Visit look_at_parts(Visit own) {
        Visit below = {DONE, 0};
        if (own.index != DONE) {
            below.index = load_constant(mesh.bounds + own.index).link;
            fetched[lane_index()].part = {load_constant(mesh.discs + own.index),
                                          load_constant(mesh.moments + own.index)};
        }
        for_each(own, [&](u32 lane, bool is_wanted) {
            const auto [disc, moments] = fetched[lane].part;
            const f32 from_afar = winding_of(disc, moments, voxel);
            number += is_wanted && is_far(disc, voxel) ? from_afar : 0;
            const u32 opening = __ballot_sync(ALL_LANES, is_wanted && !is_far(disc, voxel));
            if (lane == lane_index()) below.lanes = opening;
        });
        return below.lanes ? below : Visit{DONE};
    }

    __device__ bool look_at_facets(Visit own) {
        if (own.index != DONE) fetched[lane_index()].facet = load_constant(mesh.facets + own.index);
        for_each(own, [&](u32 lane, bool is_wanted) {
            if (is_wanted) number += winding_of(corners_of(fetched[lane].facet), voxel);
        });
        return true;
    }
};

// It is out of line, since it is rare.
__device__ __noinline__ f32 untied(const DeviceMesh& mesh, u32 root, float3 voxel, f32 number) {
    f32 mean = 0;
#pragma unroll 1
    for (f32 side = -1; side <= 1; side += 2)
        mean += winding_number(mesh, root, voxel + float3{ACROSS_X, ACROSS_Y, ACROSS_Z} * side) / 2;
    return fabsf(mean) > 0.75f ? mean : number;
}

KERNEL __launch_bounds__(THREADS, 8) sign_voxels(__grid_constant__ const Signs signs) {
    __shared__ u16 lists[THREADS / WARP][LEAF_VOXELS];
    __shared__ Packet::Fetched fetched[THREADS / WARP][WARP];
    const DeviceMesh& mesh = signs.faces.mesh;
    const u32 leaves = *signs.put_off_len;
    // Leaves vary fastest, since most have no voxels for their last warps.
    for (u64 item = thread_index() / WARP; item < u64(leaves) * LEAF_WORDS;
         item += thread_count() / WARP) {
        const LeafOfBatch own = leaf_of_batch(signs.batch, signs.put_off[item % leaves]);
        const u32 rank = item / leaves * WARP + lane_index(), root = root_of(mesh, own.member);
        f32* value = signs.values + Tree(signs.batch, own.member).first_row(*own.leaf) + rank;
        __syncwarp();
        const bool has_voxel =
            rank < list_voxels(own.leaf->mask, lists[warp_index()]) && is_wanted(signs, value);
        const u32 lanes = __ballot_sync(ALL_LANES, has_voxel);
        if (lanes == 0) continue;
        const float3 voxel =
            corner_of(signs.faces, own) + step_to(has_voxel ? lists[warp_index()][rank] : 0);
        Packet packet = {mesh, voxel, fetched[warp_index()]};
        const bool is_whole = walk_abreast({root, lanes}, packet);
        if (!has_voxel) continue;
        // Where the warp's stack was too short, each lane walks alone and needs none.
        const f32 rough = is_whole ? packet.number : winding_number(mesh, root, voxel);
        const bool is_in_doubt = fabsf(fabsf(rough) - 0.5f) < ERROR;
        const f32 number =
            is_in_doubt ? refined_winding(mesh, signs.rim, own.member, voxel, rough) : rough;
        const bool is_tied = THRESHOLD - TIE <= fabsf(number) && fabsf(number) <= THRESHOLD;
        apply(signs, value, is_tied ? untied(mesh, root, voxel, number) : number);
    }
}
