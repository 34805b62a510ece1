// Three sweeps over the strips of all triangles: mark the leaves near each, fill in their voxels,
// and, once the trees are written, measure each voxel's distance.
//
// A warp owns a few strips. First each lane tries one leaf of a strip. Then the warp takes the
// leaves that are near in turn, a lane to a voxel, so that one vote is one word of the leaf's mask.

constexpr u32 MASK_WORDS = LEAF_VOXELS / WARP;

__device__ Vector vertex_at(const Meshes& meshes, u64 row) {
    if (!meshes.single_precision) return reinterpret_cast<const Vector*>(meshes.vertices)[row];
    const Array<f32, 3> vertex = reinterpret_cast<const Array<f32, 3>*>(meshes.vertices)[row];
    return {vertex[0], vertex[1], vertex[2]};
}

__device__ u32 member_of_triangle(const Meshes& meshes, u64 row) {
    return last_start_at_or_before(row, meshes.members,
                                   [&](u32 member) { return meshes.spans[member].first_triangle; });
}

__device__ f64 to_voxels(const MeshSpan& span, f64 position, u32 axis) {
    return (position - span.origin[axis]) / span.voxel_size[axis];
}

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
        Array<Vector, 3> corners;
#pragma unroll
        for (u32 i = 0; i < 3; ++i) {
            const Vector vertex = vertex_at(meshes, span->first_vertex + indices[i]);
#pragma unroll
            for (u32 axis = 0; axis < 3; ++axis)
                corners[i][axis] = to_voxels(*span, vertex[axis], axis);
        }
        Triangle triangle;
        if (!triangle.set(corners, meshes.band + SEARCH_MARGIN)) {
            atomicMax(&survey->out_of_range, ~row);
            continue;
        }
        const auto [first, last] = triangle.strips();
        strips += meshes.first_strips[row] = max(last - first + 1, 0);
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

// The triangle that has `strip`, among those from `first` up to `end`. Called by one whole warp,
// which narrows the range 32-fold in each step.
__device__ u32 triangle_of_strip(const Meshes& meshes, u64 strip, u32 first, u32 end) {
    while (end - first > 1) {
        const u32 step = (end - first - 1) / WARP + 1;
        const u64 probe = first + u64(lane_index()) * step;
        const bool starts_by_then = probe < end && meshes.first_strips[probe] <= strip;
        first += (__popc(__ballot_sync(ALL_LANES, starts_by_then)) - 1) * step;
        end = min(u64(end), u64(first) + step);
    }
    return first;
}

// Called by one whole warp. Nine lanes fetch a number each, and one sets the triangle up.
__device__ void load_triangle(const Meshes& meshes, u32 member, u32 row, Triangle& triangle) {
    const MeshSpan& span = meshes.spans[member];
    const u32 corner = lane_index() / 3 % 3, axis = lane_index() % 3;
    const u64 at = 3 * (span.first_vertex + meshes.triangles[row][corner]) + axis;
    const f64 position = meshes.single_precision
                             ? reinterpret_cast<const f32*>(meshes.vertices)[at]
                             : reinterpret_cast<const f64*>(meshes.vertices)[at];
    const f64 mine = to_voxels(span, position, axis);
    Array<Vector, 3> corners;
#pragma unroll
    for (u32 i = 0; i < 9; ++i) corners[i / 3][i % 3] = __shfl_sync(ALL_LANES, mine, i);
    __syncwarp();
    if (lane_index() == 0) triangle.set(corners, meshes.band + SEARCH_MARGIN);
    __syncwarp();
}

// One lane's leaf.
struct Candidate {
    bool near;
    Coord at;
    Bearing bearing;
};

// Calls `visit(member, triangle, slopes, candidate)` with whole warps, until every leaf that may
// have a voxel in a triangle's band has been some lane's near candidate, or until `visit` returns
// false.
template <class Visit>
__device__ void sweep(const Meshes& meshes, Visit visit) {
    __shared__ Triangle triangles[WARPS_PER_BLOCK];
    Triangle& triangle = triangles[warp_index()];
    const u32 first_row = meshes.spans[0].first_triangle,
              end_row = meshes.spans[meshes.members].first_triangle;
    const u64 end = meshes.first_strips[end_row],
              stride = thread_count() / WARP * meshes.strips_per_warp;
    const f64 reach = meshes.band + SEARCH_MARGIN;
    const f32 nearby = reach + LEAF_HALF_WIDTH * SQRT_3;

    u64 first = meshes.first_strips[first_row] + thread_index() / WARP * meshes.strips_per_warp;
    for (; first < end; first += stride) {
        const u64 last = min(end, first + meshes.strips_per_warp);
        u32 row = triangle_of_strip(meshes, first, first_row, end_row);
        for (u64 item = first; item < last; ++row) {
            if (meshes.first_strips[row + 1] <= item)
                row = triangle_of_strip(meshes, item, row, end_row);
            const u32 member = member_of_triangle(meshes, row);
            load_triangle(meshes, member, row, triangle);
            const Slopes slopes = triangle.slopes();
            const f64 depth = triangle.depth(reach);
            const auto [lowest, highest] =
                triangle.leaves_between(triangle.axes[2], I32_MIN, I32_MAX);
            const u32 layers = max(min(i32(depth / 4) + 2, highest - lowest + 1), 1);

            i32 strip = triangle.strips().first + i32(item - meshes.first_strips[row]);
            for (const u64 stop = min(last, meshes.first_strips[row + 1]); item < stop;
                 ++item, ++strip) {
                const auto [first_column, last_column] = triangle.columns(strip, reach);
                // Lanes step through (column, layer) without dividing again.
                u32 layer = lane_index() % layers;
                i32 column = first_column + lane_index() / layers;
                while (first_column <= last_column &&
                       __any_sync(ALL_LANES, column <= last_column)) {
                    const Triangle::Run run = triangle.layers(strip, column, depth);
                    Candidate leaf = {column <= last_column && run.first + i32(layer) <= run.last,
                                      triangle.leaf_at(strip, column, run.first + layer)};
                    leaf.bearing = triangle.bearing(leaf.at);
                    constexpr f32 MIDDLE = LEAF_HALF_WIDTH;
                    leaf.near &= slopes.squared_distance(leaf.bearing, MIDDLE, MIDDLE, MIDDLE) <=
                                 nearby * nearby;
                    if (!visit(member, triangle, slopes, leaf)) return;
                    column += WARP / layers, layer += WARP % layers;
                    if (layer >= layers) layer -= layers, ++column;
                }
            }
        }
    }
}

// For each lane that has a `target`: calls `begin(target)`, then `visit(word, squared_distance)`
// for each word of that lane's leaf that meets the triangle's box, then `finish(target)`.
template <class Target, class Begin, class Visit, class Finish>
__device__ void for_each_voxel(const Triangle& triangle, const Slopes& slopes,
                               const Candidate& leaf, Target* mine, Begin begin, Visit visit,
                               Finish finish) {
    const auto within = [&](u32 axis) {
        const i64 origin = 8ll * leaf.at[axis];
        return byte_range(triangle.voxels.min[axis] - origin, triangle.voxels.max[axis] - origin);
    };
    const u32 my_bits = within(0) | within(1) << 8;
    for (u32 lanes = __ballot_sync(ALL_LANES, mine != nullptr); lanes != 0; lanes &= lanes - 1) {
        const auto from_owner = [&](auto value) {
            return __shfl_sync(ALL_LANES, value, __ffs(lanes) - 1);
        };
        Target* target = reinterpret_cast<Target*>(from_owner(u64(mine)));
        begin(target);
        Bearing bearing = {from_owner(leaf.bearing.height)};
#pragma unroll
        for (u32 i = 0; i < 3; ++i) {
            bearing.before[i] = from_owner(leaf.bearing.before[i]);
            bearing.past[i] = from_owner(leaf.bearing.past[i]);
            bearing.left[i] = from_owner(leaf.bearing.left[i]);
        }
        const u32 bits = from_owner(my_bits);
        const u32 first_x = __ffs(bits & 0xff) - 1, end_x = 32 - __clz(bits & 0xff);
        for (u32 half = 0; half < 2; ++half) {
            if ((bits >> (8 + 4 * half) & 0xf) == 0) continue;
            const f32 y = 4 * half + lane_index() / 8, z = lane_index() % 8;
            for (u32 x = first_x; x < end_x; ++x)
                visit(2 * x + half, slopes.squared_distance(bearing, x, y, z));
        }
        finish(target);
    }
}

KERNEL __launch_bounds__(WARPS_PER_BLOCK* WARP)
    mark_band(__grid_constant__ const Meshes meshes, Table table) {
    sweep(meshes, [&](u32 member, const Triangle&, const Slopes&, const Candidate& leaf) {
        bool full = false;
        if (leaf.near) {
            Draft* draft = find_or_insert_draft(table, key_of(member, leaf.at >> LOWER_LOG2));
            const u32 slot = slot_of(leaf.at, LOWER_LOG2), bit = 1u << slot % 32;
            if (draft && !(*child_word(*draft, slot) & bit))
                set_bits(child_word(*draft, slot), bit);
            full = !draft;
        }
        return !__any_sync(ALL_LANES, full);
    });
}

KERNEL __launch_bounds__(WARPS_PER_BLOCK* WARP)
    fill_band(__grid_constant__ const Meshes meshes, Table table, Leaf* leaves) {
    const f32 limit = (meshes.band + EDGE_TOLERANCE) * (meshes.band + EDGE_TOLERANCE);
    sweep(meshes,
          [&](u32 member, const Triangle& triangle, const Slopes& slopes, const Candidate& leaf) {
              // Marking rounds on its own, so it may have left out a leaf that is too far to
              // matter.
              const Draft* draft =
                  leaf.near ? find_draft(table, key_of(member, leaf.at >> LOWER_LOG2)) : nullptr;
              const i64 index = draft ? loose_leaf_index(*draft, slot_of(leaf.at, LOWER_LOG2)) : -1;
              u32 my_word;
              for_each_voxel(
                  triangle, slopes, leaf, index < 0 ? nullptr : leaves + index,
                  [&](Leaf*) { my_word = 0; },
                  [&](u32 word, f32 squared) {
                      const u32 in_band = __ballot_sync(ALL_LANES, squared <= limit);
                      if (lane_index() == word) my_word = in_band;
                  },
                  [&](Leaf* loose) {
                      if (my_word != 0)
                          atomicOr(reinterpret_cast<u32*>(&loose->mask) + lane_index(), my_word);
                  });
              return true;
          });
}

KERNEL __launch_bounds__(WARPS_PER_BLOCK* WARP)
    measure_band(__grid_constant__ const Meshes meshes, Directory batch, f32* distances) {
    // Wider than the limit in filling, so that every active voxel gets a distance.
    const f32 limit = (meshes.band + SEARCH_MARGIN) * (meshes.band + SEARCH_MARGIN) * 1.00001;
    sweep(meshes,
          [&](u32 member, const Triangle& triangle, const Slopes& slopes, const Candidate& leaf) {
              const Tree tree(batch, member);
              const f32 voxel_size = meshes.spans[member].voxel_size[0];
              u32 my_word, before_my_word;
              u32* rows;
              for_each_voxel(
                  triangle, slopes, leaf, leaf.near ? tree.find_leaf(leaf.at) : nullptr,
                  [&](const Leaf* stored) {
                      const u32 word = lane_index() % MASK_WORDS;
                      my_word = reinterpret_cast<const u32*>(&stored->mask)[word];
                      before_my_word = rank_in_leaf(*stored, WARP * word);
                      rows = reinterpret_cast<u32*>(distances + tree.first_row(*stored));
                  },
                  [&](u32 word, f32 squared) {
                      const u32 active = __shfl_sync(ALL_LANES, my_word, word);
                      const u32 rank = __shfl_sync(ALL_LANES, before_my_word, word) +
                                       __popc(active & ((1u << lane_index()) - 1));
                      if (squared <= limit && active >> lane_index() & 1) {
                          atomicMin(rows + rank, __float_as_uint(sqrtf(squared) * voxel_size));
                      }
                  },
                  [](const Leaf*) {});
              return true;
          });
}
