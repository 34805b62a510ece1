// A ray against boxes and faces.
//
// Each corner is sheared into a frame in which the ray is the z axis, by the same arithmetic
// whatever face it belongs to, and the side of each edge is then decided exactly. So no ray passes
// between two faces (Woop, Benthin and Wald, 2013).

// What a direction's part is raised to for boxes, so that its inverse is finite.
constexpr f32 LEAST_PART = 1e-18;

// Twice the area between the origin and two corners. If its sign is wrong, it is zero.
inline __device__ f32 side_of(float2 a, float2 b) {
    return __fsub_rn(__fmul_rn(a.x, b.y), __fmul_rn(a.y, b.x));
}
inline __device__ f64 exact_side_of(float2 a, float2 b) { return f64(a.x) * b.y - f64(a.y) * b.x; }

// The corners' weights, if the sides agree.
template <class T>
__device__ bool weigh(T a, T b, T c, float3& weights) {
    if ((fmin(fmin(a, b), c) < 0) == (fmax(fmax(a, b), c) > 0)) return false;
    const T inverse = 1 / (a + b + c);
    weights = {f32(a * inverse), f32(b * inverse), f32(c * inverse)};
    return true;
}

// Where a ray meets a face's plane, in f64. It is out of line, since it is rare and takes many
// registers.
__device__ __noinline__ f32 precise_time(const Facet* facet, float3 origin, float3 inverse) {
    const Corners at = corners_of(*facet);
    const double3 a = widened(at[0]);
    const double3 normal =
        cross(widened(at[1]) - a, DIMENSIONS == 2 ? double3{0, 0, 1} : widened(at[2]) - a);
    const float3 direction = {1 / inverse.x, 1 / inverse.y, 1 / inverse.z};
    return dot(normal, a - widened(origin)) / dot(normal, widened(direction));
}

template <bool STOPS_AT_ANY>
struct Ray : Solitary {
    const DeviceMesh& mesh;
    // Lengths count in directions that are scaled by `unit`, a power of two, to about 1.
    f32 unit, start, bound;
    float3 origin, inverse, shift, across, up, along;
    u32 face;
    float3 weights;

    // Takes up a ray. False if that can meet nothing.
    __device__ bool aim(const Probe& probe, Array<f32, 2> range) {
        origin = probe.point, face = NO_FACE, weights = {};
        const f32 longest = most(abs(probe.direction));
        const u32 exponent = min(max(__float_as_uint(longest) >> 23, 1u), 253u);
        const f32 per_unit = __uint_as_float(exponent << 23);
        unit = __uint_as_float((254 - exponent) << 23);
        start = fabsf(range[0]) * per_unit, bound = fminf(range[1] * per_unit, F32_MAX);
        const float3 d = probe.direction * unit;
        const auto invert = [](f32 part) {
            return 1 / copysignf(fmaxf(fabsf(part), LEAST_PART), part);
        };
        inverse = {invert(d.x), invert(d.y), invert(d.z)};
        shift = origin * inverse * -1.f;
        if (fabsf(probe.direction.x) == longest) {
            across = {-d.y * inverse.x, 1, 0}, up = {-d.z * inverse.x, 0, 1},
            along = {inverse.x, 0, 0};
        } else if (fabsf(probe.direction.y) == longest) {
            across = {1, -d.x * inverse.y, 0}, up = {0, -d.z * inverse.y, 1},
            along = {0, inverse.y, 0};
        } else {
            across = {1, 0, -d.x * inverse.z}, up = {0, 1, -d.y * inverse.z},
            along = {0, 0, inverse.z};
        }
        return probe.is_good && longest > 0;
    }

    __device__ f32 least_in(u32, const Bounds& bounds) const {
        const float3 middle = xyz(bounds.centre) * inverse + shift, half = xyz(bounds.half);
        float3 enters = middle - half * abs(inverse), leaves = middle + half * abs(inverse);
        if (DIMENSIONS == 2) enters.z = 0, leaves.z = F32_MAX;
        // Some cards compare three integers at a time. As those, only negative floats lose their
        // order among themselves, and `start` is not even -0.
        const auto bits = [](f32 time) { return __float_as_int(time); };
        const i32 last_in =
            max(max(max(bits(enters.x), bits(enters.y)), bits(enters.z)), bits(start));
        const i32 first_out = min(min(bits(leaves.x), bits(leaves.y)), bits(leaves.z));
        const f32 near = __int_as_float(last_in) * (1 - SLACK);
        return near <= __int_as_float(first_out) ? near : unbounded();
    }

    __device__ float2 sheared(float3 corner) const {
        const auto by = [&](float3 row) {
            return __fmaf_rn(row.x, corner.x,
                             __fmaf_rn(row.y, corner.y, __fmul_rn(row.z, corner.z)));
        };
        return {by(across), by(up)};
    }

    __device__ bool crosses(float2 a, float2 b, float2 c, float3& found) const {
        if (DIMENSIONS == 2) return weigh(b.x, -a.x, 0.f, found);
        const float3 sides = {side_of(b, c), side_of(c, a), side_of(a, b)};
        if (least(sides) < 0 && most(sides) > 0) return false;
        if (least(abs(sides)) > 1e-30f) return weigh(sides.x, sides.y, sides.z, found);
        return weigh(exact_side_of(b, c), exact_side_of(c, a), exact_side_of(a, b), found);
    }

    __device__ void scan(u32 first, u32 count) {
        for (u32 i = 0; i < count; ++i) {
            const Facet facet = load_constant(mesh.facets + first + i);
            const float3 a = xyz(facet.a) - origin, b = xyz(facet.b) - origin,
                         c = xyz(facet.c) - origin;
            float3 found;
            if (!crosses(sheared(a), sheared(b), sheared(c), found)) continue;
            f32 t = dot(a, along) + found.y * dot(b - a, along) + found.z * dot(c - a, along);
            const f32 close = CLOSE_SHARE * most(most(most(abs(a), abs(b)), abs(c)));
            if (fabsf(t) < close) {
                // A ray that runs along the plane may meet it anywhere.
                const f32 precise = precise_time(mesh.facets + first + i, origin, inverse);
                if (fabsf(precise) < 2 * close) t = precise;
            }
            if (t >= start && (t < bound || (t == bound && facet.index < face)))
                bound = STOPS_AT_ANY ? -1 : t, face = facet.index, weights = found;
        }
    }
};
