// Arithmetic on float3 and double3.

constexpr f32 PI = 3.14159265358979f;
constexpr f32 F32_MAX = 3.40282346e38f;

#define VECTORS(Vector, Number)                                                                    \
    inline __device__ Vector operator+(Vector a, Vector b) {                                       \
        return {a.x + b.x, a.y + b.y, a.z + b.z};                                                  \
    }                                                                                              \
    inline __device__ Vector operator-(Vector a, Vector b) {                                       \
        return {a.x - b.x, a.y - b.y, a.z - b.z};                                                  \
    }                                                                                              \
    inline __device__ Vector operator*(Vector a, Vector b) {                                       \
        return {a.x * b.x, a.y * b.y, a.z * b.z};                                                  \
    }                                                                                              \
    inline __device__ Vector operator*(Vector a, Number by) {                                      \
        return {a.x * by, a.y * by, a.z * by};                                                     \
    }                                                                                              \
    inline __device__ Number dot(Vector a, Vector b) { return a.x * b.x + a.y * b.y + a.z * b.z; } \
    inline __device__ Number length(Vector a) { return sqrt(dot(a, a)); }                          \
    inline __device__ Vector cross(Vector a, Vector b) {                                           \
        return {a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x};              \
    }
VECTORS(float3, f32)
VECTORS(double3, f64)

inline __device__ f32 unbounded() { return __int_as_float(0x7f800000); }
inline __device__ float3 xyz(const Array<f32, 3>& a) { return {a[0], a[1], a[2]}; }
inline __device__ Array<f32, 3> array(float3 a) { return {a.x, a.y, a.z}; }
inline __device__ double3 widened(float3 a) { return {a.x, a.y, a.z}; }
inline __device__ float3 narrowed(double3 a) { return {f32(a.x), f32(a.y), f32(a.z)}; }
inline __device__ float3 splat(f32 value) { return {value, value, value}; }

inline __device__ float3 abs(float3 a) { return {fabsf(a.x), fabsf(a.y), fabsf(a.z)}; }
inline __device__ float3 least(float3 a, float3 b) {
    return {fminf(a.x, b.x), fminf(a.y, b.y), fminf(a.z, b.z)};
}
inline __device__ float3 most(float3 a, float3 b) {
    return {fmaxf(a.x, b.x), fmaxf(a.y, b.y), fmaxf(a.z, b.z)};
}
inline __device__ f32 least(float3 a) { return fminf(fminf(a.x, a.y), a.z); }
inline __device__ f32 most(float3 a) { return fmaxf(fmaxf(a.x, a.y), a.z); }

// The products yz, zx and xy.
inline __device__ float3 mixed(float3 a, float3 b) { return {a.y * b.z, a.z * b.x, a.x * b.y}; }

// Where along a segment from the origin a point is nearest, from 0 to 1.
inline __device__ f32 nearest_along(float3 segment, float3 point) {
    return __saturatef(__fdividef(dot(point, segment), dot(segment, segment)));
}
