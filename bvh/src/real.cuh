// Points of either precision.

constexpr bool IS_DOUBLE = SAME_TYPE<Real, f64>;
constexpr u32 NO_INDEX = 0xffffffff;

template <bool IS_FIRST, class First, class Second>
struct Either {
    using Type = First;
};
template <class First, class Second>
struct Either<false, First, Second> {
    using Type = Second;
};

using Vector3 = Either<IS_DOUBLE, double3, float3>::Type;

inline __device__ f32 infinity() { return __int_as_float(0x7f800000); }
inline __device__ Vector3 vector(const Array<Real, 3>& a) { return {a[0], a[1], a[2]}; }
inline __device__ u32 word_of(f32 value) { return __float_as_uint(value); }
inline __device__ u64 word_of(f64 value) { return __double_as_longlong(value); }

inline __device__ bool is_finite(Vector3 point) {
    return isfinite(point.x) && isfinite(point.y) && isfinite(point.z);
}

// Left to right, and not fused, so that both back ends agree.
inline __device__ f32 squared_length(f32 x, f32 y, f32 z) {
    return __fadd_rn(__fadd_rn(__fmul_rn(x, x), __fmul_rn(y, y)), __fmul_rn(z, z));
}

inline __device__ f64 squared_length(f64 x, f64 y, f64 z) {
    return __dadd_rn(__dadd_rn(__dmul_rn(x, x), __dmul_rn(y, y)), __dmul_rn(z, z));
}

inline __device__ Real squared_distance(Vector3 a, Vector3 b) {
    return squared_length(a.x - b.x, a.y - b.y, a.z - b.z);
}
