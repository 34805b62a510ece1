// A sweep over the strips of all triangles.
//
// A warp owns a few strips. First a lane sets up each. Then each lane tries one of their leaves.
// Then the warp takes the leaves that are near in turn, a lane to a voxel, so that one vote is one
// word of the leaf's mask.

__device__ Vector vertex_at(const Meshes& meshes, u64 row) {
    if (!meshes.single_precision) return reinterpret_cast<const Vector*>(meshes.vertices)[row];
    const Array<f32, 3> vertex = reinterpret_cast<const Array<f32, 3>*>(meshes.vertices)[row];
    return {vertex[0], vertex[1], vertex[2]};
}

__device__ u32 member_of_triangle(const Meshes& meshes, u64 row) {
    return last_start_at_or_before(row, meshes.members,
                                   [&](u32 member) { return meshes.spans[member].first_triangle; });
}

// In voxels.
__device__ Array<Vector, 3> corners_of(const Meshes& meshes, const MeshSpan& span, u64 row) {
    Array<Vector, 3> corners;
#pragma unroll
    for (u32 i = 0; i < 3; ++i) {
        const Vector vertex = vertex_at(meshes, span.first_vertex + meshes.triangles[row][i]);
#pragma unroll
        for (u32 axis = 0; axis < 3; ++axis)
            corners[i][axis] = (vertex[axis] - span.origin[axis]) / span.voxel_size[axis];
    }
    return corners;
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

// A strip and its triangle, in shared memory. Its candidates are the first `most_layers` leaves
// near the plane in each of its columns.
struct Strip : Triangle {
    Slope slopes[3];
    u64 first_candidate;
    f64 column_depth;
    i32 place, first_column;
    u32 member, most_layers;

    // Returns the number of its candidates.
    __device__ u64 load(const Meshes& meshes, u32 row, u64 number) {
        const f64 reach = meshes.band + SEARCH_MARGIN;
        member = member_of_triangle(meshes, row);
        set(corners_of(meshes, meshes.spans[member], row), reach);
#pragma unroll
        for (u32 axis = 0; axis < 3; ++axis) slopes[axis] = slope(axis);
        column_depth = depth(reach);
        most_layers = min(u32(column_depth / 4) + 2, leaves_along(axes[2]).len());
        const u64 own = number - meshes.first_strips[row];
        // The survey's count stands, since an area found anew might round the other way.
        const u32 parts = (meshes.first_strips[row + 1] - meshes.first_strips[row]) / slices();
        const u32 slice = own / parts, part = own - u64(slice) * parts;
        place = leaves_along(axes[0]).first + i32(slice);
        const Run run = columns(place, reach);
        const u32 each = (run.len() + parts - 1) / parts, before = min(part * each, run.len());
        first_column = run.first + before;
        return u64(min(each, run.len() - before)) * most_layers;
    }

    // For each half of a leaf along y, a byte with the x at which it may have a voxel within
    // `reach`. Such a voxel is no further than that from the plane, nor to the right of any edge.
    __device__ u32 near_planes(Coord leaf, const Bearing& first, f32 reach) const {
        const auto in_box = [&](u32 axis) {
            const i64 origin = 8ll * leaf[axis];
            return byte_range(voxels.min[axis] - origin, voxels.max[axis] - origin);
        };
        f32 low[2] = {0, 0}, high[2] = {7, 7};
        const auto keep_above = [&](f32 value, f32 by_x, f32 by_y, f32 by_z) {
            const f32 most = value + reach + fmaxf(3 * by_y, 0) + fmaxf(7 * by_z, 0);
#pragma unroll
            for (u32 half = 0; half < 2; ++half) {
                const f32 x = __fdividef(most + 4 * half * by_y, -by_x);
                if (signbit(by_x))
                    high[half] = fminf(high[half], x);
                else
                    low[half] = fmaxf(low[half], x);
            }
        };
        const auto& [x, y, z] = slopes;
        keep_above(first.height, x.height, y.height, z.height);
        keep_above(-first.height, -x.height, -y.height, -z.height);
#pragma unroll
        for (u32 i = 0; i < 3; ++i) keep_above(first.left[i], x.left[i], y.left[i], z.left[i]);
        u32 planes = 0;
#pragma unroll
        for (u32 half = 0; half < 2; ++half) {
            const u32 begin = __float2uint_ru(fminf(low[half], 8));
            const u32 end = __float2uint_rd(high[half] + 1);
            if (in_box(1) >> 4 * half & 0xf)
                planes |= (in_box(0) & ((1 << end) - 1) & ~((1 << begin) - 1)) << 8 * half;
        }
        return planes;
    }
};

// One lane's leaf.
struct Candidate {
    const Strip& strip;
    Coord at;
    Bearing bearing;
    bool near;

    __device__ Candidate(const Strip& strip, u64 number, bool exists, f32 reach) : strip(strip) {
        const u64 columns = number / strip.most_layers;
        const u32 layer = number - columns * strip.most_layers;
        const i32 column = strip.first_column + columns;
        const Triangle::Run run = strip.layers(strip.place, column, strip.column_depth);
        at = strip.leaf_at(strip.place, column, run.first + layer);
        Bearing centre = bearing = strip.bearing(at);
#pragma unroll
        for (const Slope& slope : strip.slopes) centre = slope.moved(centre, LEAF_HALF_WIDTH);
        const f32 nearby = reach + f32(LEAF_HALF_WIDTH * SQRT_3);
        near = exists && layer < run.len() && centre.squared_distance() <= nearby * nearby;
    }

    __device__ u32 near_planes(f32 reach) const {
        return near ? strip.near_planes(at, bearing, reach) : 0;
    }
};

// Calls `visit(candidate)` with whole warps, until every leaf that may have a voxel in a triangle's
// band has been some lane's near candidate, or until `visit` returns false.
template <class Visit>
__device__ void sweep(const Meshes& meshes, Visit visit) {
    __shared__ Strip of_warps[WARPS_PER_BLOCK][MOST_STRIPS_PER_WARP];
    Strip* strips = of_warps[warp_index()];
    const u32 first_row = meshes.spans[0].first_triangle,
              end_row = meshes.spans[meshes.members].first_triangle;
    const u64 end = meshes.first_strips[end_row],
              stride = thread_count() / WARP * meshes.strips_per_warp;

    u64 first = meshes.first_strips[first_row] + thread_index() / WARP * meshes.strips_per_warp;
    for (; first < end; first += stride) {
        const u32 len = min(end - first, u64(meshes.strips_per_warp)), lane = lane_index();
        // Bit i of `starts` is set if a later triangle starts with the strip of lane i.
        const u32 row = triangle_of_strip(meshes, first, first_row, end_row);
        const u64 ahead = meshes.first_strips[min(u64(row) + 1 + lane, u64(end_row))] - first;
        const u32 starts = warp_sum(ahead < len ? 1u << ahead : 0);
        __syncwarp();
        const u32 own_row = row + __popc(starts << (WARP - 1 - lane));
        const u64 own = lane < len ? strips[lane].load(meshes, own_row, first + lane) : 0;
        const u64 through = warp_inclusive_sum(own),
                  all = __shfl_sync(ALL_LANES, through, WARP - 1);
        if (lane < len) strips[lane].first_candidate = through - own;
        __syncwarp();

        for (u64 done = 0; done < all; done += WARP) {
            const u64 number = min(done + lane, all - 1);
            const Strip& strip = strips[last_start_at_or_before(
                number, len, [&](u32 i) { return strips[i].first_candidate; })];
            if (!visit(Candidate(strip, number - strip.first_candidate, done + lane < all,
                                 meshes.band + SEARCH_MARGIN)))
                return;
        }
    }
}

// For each lane that has `planes`, calls `work(of_owner, for_each_word)` with the whole warp. The
// first gives that lane's value of anything. The second calls `visit(word, squared_distance)` for
// each word of its leaf that is among its planes.
template <class Work>
__device__ void for_each_leaf(const Candidate& leaf, u32 planes, Work work) {
    for (u32 lanes = __ballot_sync(ALL_LANES, planes != 0); lanes != 0; lanes &= lanes - 1) {
        const auto of_owner = [&](auto value) {
            return __shfl_sync(ALL_LANES, value, __ffs(lanes) - 1);
        };
        work(of_owner, [&](auto visit) {
            const Slope* slopes = static_cast<const Slope*>(__cvta_shared_to_generic(
                of_owner(u32(__cvta_generic_to_shared(leaf.strip.slopes)))));
            Bearing bearing = {of_owner(leaf.bearing.height)};
#pragma unroll
            for (u32 i = 0; i < 3; ++i) {
                bearing.before[i] = of_owner(leaf.bearing.before[i]);
                bearing.past[i] = of_owner(leaf.bearing.past[i]);
                bearing.left[i] = of_owner(leaf.bearing.left[i]);
            }
            const Slope by_x = slopes[0], by_y = slopes[1];
            bearing = slopes[2].moved(bearing, lane_index() % 8);
            const u32 halves = of_owner(planes);
#pragma unroll
            for (u32 half = 0; half < 2; ++half) {
                bearing = by_y.moved(bearing, half == 0 ? lane_index() / 8 : 4);
                if ((halves >> 8 * half & 0xff) == 0) continue;
#pragma unroll
                for (u32 x = 0; x < 8; ++x) {
                    if (halves >> (8 * half + x) & 1)
                        visit(2 * x + half, by_x.moved(bearing, x).squared_distance());
                }
            }
        });
    }
}
