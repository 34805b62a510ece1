// Exact k-NN. A thread owns a query, and keeps its best candidates sorted in registers.
//
// A candidate is its squared distance's bits and then its index, so one comparison orders by both.
// Queries are answered in the order of their leaves, so that a warp walks one part of the tree.

// A level for each bit of a key, and for each bit of a slot among equal keys.
constexpr u32 MAX_DEPTH = 3 * AXIS_BITS + 32;
// A warp turns to its leaves when at most one lane in this many is still walking.
constexpr u32 STRAGGLER_SHARE = 4;
constexpr u32 DONE = 0xffffffff;
constexpr u32 NO_INDEX = 0xffffffff;

KERNEL locate_queries(DeviceTree tree, Points points, Points queries, u32 shift, u32* leaves,
                      u32* rows, u32* alarm) {
    const u64 row = thread_index();
    if (row >= queries.rows) return;
    if (!is_finite(point_at(queries, row))) raise(alarm);
    const u32 sample = sample_of(queries.samples, row), first = first_slot(points.samples, sample);
    const u64 key = key_of(tree, sample, point_at(queries, row));
    const auto leaf_key = [&](u32 leaf) { return tree.leaf_keys[first + leaf]; };
    leaves[row] =
        (first + last_start_at_or_before(key, leaves_in(points.samples, sample), leaf_key)) >>
        shift;
    rows[row] = row;
}

__device__ u64 candidate(f32 x, f32 y, f32 z, f32 index_bits) {
    const f32 squared = __fadd_rn(__fadd_rn(__fmul_rn(x, x), __fmul_rn(y, y)), __fmul_rn(z, z));
    return u64(__float_as_uint(squared)) << 32 | __float_as_uint(index_bits);
}

// Rounding keeps order, so no point of a child can be a better candidate than this.
__device__ u64 least_in(float4 low, float4 high, float3 query) {
    const auto gap = [](f32 low, f32 high, f32 at) { return fmaxf(fmaxf(low - at, at - high), 0); };
    return candidate(gap(low.x, high.x, query.x), gap(low.y, high.y, query.y),
                     gap(low.z, high.z, query.z), high.w);
}

// For k below PLACES, the first places hold zeros that nothing displaces, so the last is the bound.
struct Best {
    u64 places[PLACES];

    __device__ u64 bound() const { return places[PLACES - 1]; }

    __device__ void insert(u64 found) {
#pragma unroll
        for (u32 i = PLACES - 1; i > 0; --i)
            places[i] = found < places[i - 1] ? places[i - 1] : min(found, places[i]);
        places[0] = min(found, places[0]);
    }
};

__device__ void search(const DeviceTree& tree, u32 link, float3 query, u32 excluded, Best& best) {
    // Links put off for later. With each go the high halves of its squared distance and of the
    // least among those below it, so that a search ends without emptying the stack.
    uint2 stack[MAX_DEPTH];
    u32 depth = 0, least = 0xffff;
    const auto push = [&](u32 link, u64 nearest) {
        stack[depth++] = {link, u32(nearest >> 48) << 16 | least};
        least = min(least, u32(nearest >> 48));
    };
    const auto pop = [&] {
        const u32 bound = best.bound() >> 48;
        while (least <= bound) {
            const uint2 entry = stack[--depth];
            least = entry.y & 0xffff;
            if (entry.y >> 16 <= bound) return entry.x;
        }
        return DONE;
    };

    // Lanes walk until most have reached a leaf, and those then scan their leaves together.
    for (u32 lanes = __activemask();;) {
        lanes = __ballot_sync(lanes, link != DONE);
        if (link == DONE) return;
        const u32 stragglers = __popc(lanes) / STRAGGLER_SHARE;
        while (__popc(__ballot_sync(lanes, !(link & LEAF))) > stragglers) {
            if (link & LEAF) continue;
            const float4* node = reinterpret_cast<const float4*>(tree.nodes + link);
            const float4 low_a = __ldg(node), high_a = __ldg(node + 1), low_b = __ldg(node + 2),
                         high_b = __ldg(node + 3);
            const u64 a = least_in(low_a, high_a, query), b = least_in(low_b, high_b, query);
            const u64 near = min(a, b), far = max(a, b);
            if (far < best.bound()) push(__float_as_uint(a < b ? low_b.w : low_a.w), far);
            link = near < best.bound() ? __float_as_uint(a < b ? low_a.w : low_b.w) : pop();
        }
        if (!(link & LEAF) || link == DONE) continue;

        // Inserting is costly and lanes want it for different points. So each first notes which of
        // its points may count, and then they all insert their n-th at once.
        const float4* points =
            reinterpret_cast<const float4*>(tree.packed + ((link & ~LEAF) >> COUNT_BITS));
        const auto candidate_at = [&](u32 i) {
            const float4 point = __ldg(points + i);
            return candidate(query.x - point.x, query.y - point.y, query.z - point.z, point.w);
        };
        const u32 count = link % (1 << COUNT_BITS);
        u32 hopeful = 0;
        for (u32 first = 0; first < count; first += 4) {
#pragma unroll
            for (u32 i = 0; i < 4; ++i) {
                const u32 at = min(first + i, count - 1);
                hopeful |= u32(candidate_at(at) >> 32 <= best.bound() >> 32) << at;
            }
        }
        for (; hopeful != 0; hopeful &= hopeful - 1) {
            const u64 found = candidate_at(__ffs(hopeful) - 1);
            if (u32(found) != excluded) best.insert(found);
        }
        link = pop();
    }
}

// Whole rows of a full list go out 16 bytes at a time.
template <class T, class Value>
__device__ void store_row(T* row, u32 k, Value value) {
    constexpr u32 WIDTH = 16 / sizeof(T);
    struct alignas(16) Piece {
        T values[WIDTH];
    };
#pragma unroll
    for (u32 first = 0; first < PLACES; first += WIDTH) {
        Piece piece;
#pragma unroll
        for (u32 i = 0; i < WIDTH; ++i) {
            piece.values[i] = value(first + i);
            if (k < PLACES && first + i + k >= PLACES)
                row[first + i + k - PLACES] = piece.values[i];
        }
        if (k == PLACES) *reinterpret_cast<Piece*>(row + first) = piece;
    }
}

KERNEL __launch_bounds__(THREADS)
    find_nearest(DeviceTree tree, Points points, Request request, u32* alarm) {
    const u64 turn = thread_index();
    if (turn >= request.queries.rows) return;
    u32 row = request.order ? request.order[turn] : turn, excluded = NO_INDEX;
    const u32 sample = sample_of(request.queries.samples, row),
              first_point = first_row(points.samples, sample);
    float3 query;
    if (request.of_own_points) {
        const Packed own = tree.packed[turn];
        query = {own.position[0], own.position[1], own.position[2]};
        row = first_point + own.index;
        if (request.exclude_self) excluded = own.index;
    } else {
        query = point_at(request.queries, row);
    }

    const u32 k = request.k;
    Best best;
#pragma unroll
    for (u32 i = 0; i < PLACES; ++i) best.places[i] = i + k < PLACES ? 0 : request.bound;
    if (is_finite(query)) {
        search(tree, tree.roots[sample].link, query, excluded, best);
    } else {
        raise(alarm);
    }

    const auto is_filled = [&](u32 i) { return u32(best.places[i]) != NO_INDEX; };
    i64* indices = request.indices + u64(row) * k;
    store_row(indices, k, [&](u32 i) { return i64(i32(best.places[i])); });
    store_row(request.squared_distances + u64(row) * k, k, [&](u32 i) {
        return __uint_as_float(is_filled(i) ? best.places[i] >> 32 : 0x7f800000);
    });
    if (request.counts) {
        u32 count = k - PLACES;
#pragma unroll
        for (u32 i = 0; i < PLACES; ++i) count += is_filled(i);
        request.counts[row] = count;
    }
    for (u32 i = 0; request.positions && i < k; ++i) {
        const float3 point = indices[i] < 0 ? float3{} : point_at(points, first_point + indices[i]);
        f32* position = request.positions + (u64(row) * k + i) * points.dimensions;
        position[0] = point.x, position[1] = point.y;
        if (points.dimensions == 3) position[2] = point.z;
    }
}
