// A sample of a member, as spots.rs says. A block has one, with a thread for each spot. Every warp
// goes through all of them, so each gets the same sums without a barrier.

struct Spot {
    float3 place, normal, nearest;
    f32 span;
    // A word, since an odd number of those keeps the lanes on their own banks.
    u32 is_in_sight;

    __device__ float3 normal_to(float3 eye) const {
        return normal * copysignf(1, dot(normal, eye - place));
    }

    __device__ float3 way_from(float3 eye) const {
        const float3 way = place - eye;
        return way * rsqrtf(fmaxf(dot(way, way), 1e-30f));
    }

    __device__ f32 facing(float3 eye) const { return fabsf(dot(normal, way_from(eye))); }
};

inline __device__ float3 warp_sum(float3 a) {
    return {warp_sum(a.x), warp_sum(a.y), warp_sum(a.z)};
}

// Two sizes, or their spreads.
struct Uneven {
    f32 gaps, areas;
};

struct Spots {
    Spot* all;
    u32 dimensions;

    template <class Of>
    __device__ auto mean(Of of) const {
        auto sum = of(all[lane_index()]);
#pragma unroll 3
        for (u32 i = WARP; i < SPOTS; i += WARP) sum = sum + of(all[i + lane_index()]);
        return warp_sum(sum) * (1.0f / SPOTS);
    }

    __device__ float3 mean_direction(float3 eye) const {
        return mean([&](const Spot& spot) { return spot.way_from(eye); });
    }

    __device__ bool is_narrow(float3 eye) const { return length(mean_direction(eye)) > NARROW; }

    template <class Of>
    __device__ Uneven spread(Of of) const {
        const auto share = [](f32 a, f32 b) { return __fdividef(fabsf(a - b), a + b + 0x1p-126f); };
        Uneven sum = {}, last = of(all[lane_index()]);
#pragma unroll 3
        for (u32 i = WARP; i < SPOTS; i += WARP) {
            const Uneven next = of(all[i + lane_index()]);
            sum = {sum.gaps + share(last.gaps, next.gaps),
                   sum.areas + share(last.areas, next.areas)},
            last = next;
        }
        return {warp_sum(sum.gaps) / (SPOTS - WARP), warp_sum(sum.areas) / (SPOTS - WARP)};
    }

    // These two count the spots that are at least so far from the place.
    __device__ Uneven unevenness(float3 eye, f32 least_range = 0) const {
        return spread([&](const Spot& spot) {
            return length(spot.place - eye) < least_range
                       ? Uneven{}
                       : Uneven{dot(spot.nearest, spot.nearest), spot.span * spot.span};
        });
    }

    __device__ __noinline__ Uneven unevenness_from(float3 eye, f32 least_range = 0) const {
        const float3 mean = mean_direction(eye), axis = direction_of(mean);
        return spread([&](const Spot& spot) {
            const float3 way = spot.way_from(eye), across = cross(way, spot.nearest);
            const f32 range = dot(way, spot.place - eye),
                      facing = fmaxf(fabsf(dot(way, spot.normal)), LEAST_FACING),
                      central = dot(mean, axis) > NARROW ? fmaxf(dot(way, axis), LEAST_CENTRAL) : 1,
                      scale = range < least_range
                                  ? 0
                                  : __fdividef(1, range * range * central * central * central);
            return Uneven{dot(across, across) * scale,
                          spot.span * spot.span * facing * (dimensions == 3 ? 1 : facing) * scale};
        });
    }

    __device__ f32 misfit(float3 eye) const {
        const Uneven uneven = unevenness_from(eye);
        return uneven.gaps + uneven.areas;
    }

    __device__ float3 random_way(u64 key) const {
        return (lots_from(key) * 2 - splat(1)) * float3{1, 1, dimensions - 2.0f};
    }

    // Called by the whole block. Each warp has a search.
    __device__ float3 search() const {
        constexpr u32 SEARCHES = SPOTS / WARP;
        struct Found {
            f32 misfit;
            float3 eye;
        };
        __shared__ Found searches[2][SEARCHES];
        const u32 own = threadIdx.x / WARP;
        Found best = {unbounded()};
        f32 step = FIRST_STEP;
#pragma unroll 1
        for (u32 round = 0; round < ROUNDS; ++round, step *= SHRINKING) {
            const u64 key = 2 * (round * SEARCHES + own + 1);
            const float3 eye =
                best.eye + random_way(key) * (lots_from(key + 1).x * step * (1 + length(best.eye)));
            const Found tried = {misfit(eye), eye};
            if (tried.misfit < best.misfit && length(eye) < FARTHEST) best = tried;

            const u32 together = min(SEARCHES, 1u << round / ROUNDS_APART);
            const Found* group = searches[round % 2] + own / together * together;
            if (lane_index() == 0) searches[round % 2][own] = best;
            __syncthreads();
            best = group[0];
            for (u32 i = 1; i < together; ++i) {
                if (group[i].misfit < best.misfit) best = group[i];
            }
        }
        return best.eye;
    }
};

// The turn of the thread's spot, or NO_EDGE if no draw has an edge to its nearest.
inline __device__ u32 draw_spot(const Asking& asking, const Graph& graph, u32 first, u32 len) {
    for (u32 draw = threadIdx.x; draw < SPOTS * DRAWS; draw += SPOTS) {
        const u32 turn = first + __umulhi(draw * STRIDE, len);
        if (graph.edges[u64(asking.queries.rows) + turn] != NO_EDGE) return turn;
    }
    return NO_EDGE;
}
