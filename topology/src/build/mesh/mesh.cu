// A survey of the triangles, and then three sweeps: mark the leaves near each, fill in their
// voxels, and, once the trees are written, measure each voxel's distance.

constexpr u32 MASK_WORDS = LEAF_VOXELS / WARP;
// To fit a multiprocessor at once, which leaves a thread 72 registers.
constexpr u32 SWEEP_BLOCKS = 7;

KERNEL survey(Meshes meshes, Survey* survey, u32* finished, Survey* report) {
    const MeshSpan& end = meshes.spans[meshes.members];
    for (u64 row = thread_index(); row < end.first_vertex; row += thread_count()) {
        const Vector vertex = vertex_at(meshes, row);
        if (!isfinite(vertex[0]) || !isfinite(vertex[1]) || !isfinite(vertex[2])) {
            atomicMax(&survey->non_finite_vertex, ~row);
        }
    }

    f64 area = 0, longest_edge = 0;
    u64 strips = 0;
    for (u64 row = thread_index(); row < end.first_triangle; row += thread_count()) {
        const MeshSpan* span = meshes.spans + member_of_triangle(meshes, row);
        const Array<u32, 3> indices = meshes.triangles[row];
        if (max(max(indices[0], indices[1]), indices[2]) >=
            span[1].first_vertex - span->first_vertex) {
            atomicMax(&survey->bad_index, ~row);
            continue;
        }
        Triangle triangle;
        if (!triangle.set(corners_of(meshes, *span, row), meshes.band + SEARCH_MARGIN)) {
            atomicMax(&survey->out_of_range, ~row);
            continue;
        }
        strips += meshes.first_strips[row] = triangle.strips();
        area += triangle.area();
        longest_edge = fmax(longest_edge, triangle.edges[0].length);
    }

    area = warp_sum(area), strips = warp_sum(strips), longest_edge = warp_max(longest_edge);
    if (lane_index() == 0) {
        atomicAdd(&survey->area, area);
        atomicAdd(&survey->strips, strips);
        // Floats that are not negative sort as their bits do.
        atomicMax(reinterpret_cast<i64*>(&survey->longest_extent),
                  __double_as_longlong(longest_edge / SQRT_3));
    }
    if (is_last_block(finished, gridDim.x) && threadIdx.x < sizeof(Survey) / sizeof(u64)) {
        reinterpret_cast<u64*>(report)[threadIdx.x] =
            __ldcg(reinterpret_cast<u64*>(survey) + threadIdx.x);
    }
}

KERNEL __launch_bounds__(WARPS_PER_BLOCK* WARP, SWEEP_BLOCKS)
    mark_band(__grid_constant__ const Meshes meshes, Table table) {
    sweep(meshes, [&](const Candidate& leaf) {
        bool full = false;
        if (leaf.near) {
            const Key key = key_of(leaf.strip.member, leaf.at >> LOWER_LOG2);
            Draft* draft = find_or_insert_draft(table, key);
            const u32 slot = slot_of(leaf.at, LOWER_LOG2), bit = 1u << slot % 32;
            if (draft && !(*child_word(*draft, slot) & bit))
                set_bits(child_word(*draft, slot), bit);
            full = !draft;
        }
        return !__any_sync(ALL_LANES, full);
    });
}

KERNEL __launch_bounds__(WARPS_PER_BLOCK* WARP, SWEEP_BLOCKS)
    fill_band(__grid_constant__ const Meshes meshes, Table table, Leaf* leaves) {
    const f32 limit = (meshes.band + EDGE_TOLERANCE) * (meshes.band + EDGE_TOLERANCE);
    sweep(meshes, [&](const Candidate& leaf) {
        const u32 planes = leaf.near_planes(meshes.band + SEARCH_MARGIN);
        // Marking rounds on its own, so it may have left out a leaf that is too far to matter.
        const Draft* draft =
            planes ? find_draft(table, key_of(leaf.strip.member, leaf.at >> LOWER_LOG2)) : nullptr;
        const i64 index = draft ? loose_leaf_index(*draft, slot_of(leaf.at, LOWER_LOG2)) : -1;
        for_each_leaf(leaf, index < 0 ? 0 : planes, [&](auto of_owner, auto for_each_word) {
            u32 *words = reinterpret_cast<u32*>(&leaves[of_owner(index)].mask), mine = 0;
            // Many small triangles would queue up at one leaf, to set the same bits.
            const u32 known = lane_index() < MASK_WORDS ? __ldcg(words + lane_index()) : 0;
            for_each_word([&](u32 word, f32 squared) {
                const u32 in_band = __ballot_sync(ALL_LANES, squared <= limit);
                if (lane_index() == word) mine = in_band;
            });
            if (mine & ~known) atomicOr(words + lane_index(), mine);
        });
        return true;
    });
}

// Within 2 units in the last place, and without the exact one's branch.
__device__ f32 quick_root(f32 squared) {
    f32 root;
    asm("sqrt.approx.ftz.f32 %0, %1;" : "=f"(root) : "f"(squared));
    return root;
}

KERNEL __launch_bounds__(WARPS_PER_BLOCK* WARP, SWEEP_BLOCKS)
    measure_band(__grid_constant__ const Meshes meshes, Directory batch, f32 least,
                 f32* distances) {
    const f32 reach = meshes.band + SEARCH_MARGIN;
    // Wider than the limit in filling, so that every active voxel gets a distance.
    const f32 limit = reach * reach * 1.00001f;
    sweep(meshes, [&](const Candidate& leaf) {
        const u32 planes = leaf.near_planes(reach);
        const Tree tree(batch, leaf.strip.member);
        const Leaf* found = planes ? tree.find_leaf(leaf.at) : nullptr;
        const u64 first_row = found ? tree.first_row(*found) : 0;
        const f32 own_size = meshes.spans[leaf.strip.member].voxel_size[0];
        for_each_leaf(leaf, found ? planes : 0, [&](auto of_owner, auto for_each_word) {
            const Leaf& stored = *reinterpret_cast<const Leaf*>(of_owner(u64(found)));
            u32* rows = reinterpret_cast<u32*>(distances + of_owner(first_row));
            const f32 voxel_size = of_owner(own_size);
            const u32 my_word = lane_index() % MASK_WORDS;
            const u32 mine = reinterpret_cast<const u32*>(&stored.mask)[my_word];
            const u32 before_mine = rank_in_leaf(stored, WARP * my_word);
            for_each_word([&](u32 word, f32 squared) {
                const u32 active = __shfl_sync(ALL_LANES, mine, word);
                const u32 rank = __shfl_sync(ALL_LANES, before_mine, word) +
                                 __popc(active & ((1u << lane_index()) - 1));
                if (squared <= limit && active >> lane_index() & 1)
                    atomicMin(rows + rank,
                              __float_as_uint(fmaxf(quick_root(squared), least) * voxel_size));
            });
        });
        return true;
    });
}
