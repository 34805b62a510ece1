// A depth frame in its camera's own coordinates, as pyramid.rs says.

struct Pyramid {
    const Spots& spots;
    float3 tip, mean;

    __device__ Pyramid(const Spots& spots, float3 tip)
        : spots(spots), tip(tip), mean(abs(spots.mean_direction(tip))) {}

    // With the axis along which they lie as z.
    __device__ float3 turned(float3 a) const {
        return mean.x == most(mean)   ? float3{a.y, a.z, a.x}
               : mean.y == most(mean) ? float3{a.z, a.x, a.y}
                                      : a;
    }

    __device__ float3 across(const Spot& spot, bool in_perspective) const {
        const float3 way = turned(spot.place - tip);
        return in_perspective ? way * (1 / fabsf(way.z)) : way;
    }

    struct Bounds {
        float3 middle, half;
    };

    __device__ Bounds bounds(bool in_perspective) const {
        float3 low = splat(F32_MAX), high = splat(-F32_MAX);
        for (u32 i = lane_index(); i < SPOTS; i += WARP) {
            const float3 at = across(spots.all[i], in_perspective);
            low = least(low, at), high = most(high, at);
        }
        low = {warp_min(low.x), warp_min(low.y)}, high = {warp_max(high.x), warp_max(high.y)};
        return {(low + high) * 0.5f, (high - low) * 0.5f};
    }

    __device__ bool exists() const { return most(mean) > NARROW; }

    __device__ bool has_lattice() const {
        const auto [seen, plain] = spots.spread([&](const Spot& spot) {
            const float3 way = turned(spot.place - tip), step = turned(spot.nearest),
                         seen = (step - way * (step.z / way.z)) * (1 / (way.z + step.z));
            return Uneven{fmaxf(fabsf(seen.x), fabsf(seen.y)), fmaxf(fabsf(step.x), fabsf(step.y))};
        });
        return seen + ROUNDING < STEPS_LEFT * plain;
    }

    __device__ bool has_corners() const {
        const auto [middle, half] = bounds(true);
        u32 corners = 0;
        for (u32 i = lane_index(); i < SPOTS; i += WARP) {
            const float3 way = across(spots.all[i], true) - middle;
            if (fabsf(way.x) > CORNER * half.x && fabsf(way.y) > CORNER * half.y)
                corners |= 1 << ((way.x < 0) + 2 * (way.y < 0));
        }
        return __popc(warp_reduce(corners, [](u32 a, u32 b) { return a | b; })) >= 3 &&
               2 * most(half) < WIDEST;
    }

    __device__ bool is_filled() const {
        const f32 seen = spots.mean([&](const Spot& spot) {
            const f32 depth = fabsf(turned(spot.place - tip).z),
                      facing = fabsf(dot(spot.normal, spot.place - tip));
            return spot.is_in_sight * spot.span * spot.span * facing / (depth * depth * depth);
        });
        const f32 plain = spots.mean(
            [&](const Spot& spot) { return spot.span * spot.span * fabsf(turned(spot.normal).z); });
        const float3 box = bounds(false).half, pyramid = bounds(true).half;
        return seen * box.x * box.y > FULLER * plain * pyramid.x * pyramid.y;
    }
};
