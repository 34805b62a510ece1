// The trilinear field within one cell, along a line.

// The values at a cell's corners, by 4 x + 2 y + z.
struct Cell {
    f32 corners[8];

    // The field at `from + s * step`, as the coefficients of 1, s, s^2 and s^3.
    __device__ float4 along(float3 from, float3 step) const {
        const auto blend = [](float4 a, float4 b, f32 at, f32 rate) {
            const float4 rise = {b.x - a.x, b.y - a.y, b.z - a.z};
            return float4{a.x + rise.x * at, a.y + rise.y * at + rise.x * rate,
                          a.z + rise.z * at + rise.y * rate, rise.z * rate};
        };
        const auto line = [&](u32 i) {
            const f32 rise = corners[2 * i + 1] - corners[2 * i];
            return float4{corners[2 * i] + rise * from.z, rise * step.z};
        };
        return blend(blend(line(0), line(1), from.y, step.y),
                     blend(line(2), line(3), from.y, step.y), from.x, step.x);
    }
};

inline __device__ f32 value_at(float4 cubic, f32 s) {
    return cubic.x + s * (cubic.y + s * (cubic.z + s * cubic.w));
}

// The end of a stretch from 0 to at most `length` that holds the first zero and no other, or -1.
// `side` is the field's sign at the end of the last cell, or 0.
__device__ f32 past_first_zero(float4 cubic, f32 length, f32& side) {
    if (cubic.x == 0 || cubic.x * side < 0) return 0;
    side = copysignf(1, cubic.x);
    // Between its turns it only rises or falls. Where there are none, these are NaN and become 0.
    const f32 sum =
        -(cubic.z + copysignf(sqrtf(cubic.z * cubic.z - 3 * cubic.w * cubic.y), cubic.z));
    const auto within = [&](f32 s) { return fminf(fmaxf(s, 0), length); };
    const f32 a = within(__fdividef(sum, 3 * cubic.w)), b = within(__fdividef(cubic.y, sum));
    const auto is_past = [&](f32 s) { return value_at(cubic, s) * side <= 0; };
    return is_past(fminf(a, b))   ? fminf(a, b)
           : is_past(fmaxf(a, b)) ? fmaxf(a, b)
           : is_past(length)      ? length
                                  : -1;
}

__device__ f32 zero_before(float4 cubic, f32 high) {
    f32 low = 0;
#pragma unroll
    for (u32 i = 0; i < HALVINGS; ++i) {
        const f32 middle = (low + high) / 2;
        if (value_at(cubic, middle) * copysignf(1, cubic.x) <= 0)
            high = middle;
        else
            low = middle;
    }
    const f32 before = value_at(cubic, low);
    return low + (high - low) * __saturatef(__fdividef(before, before - value_at(cubic, high)));
}
