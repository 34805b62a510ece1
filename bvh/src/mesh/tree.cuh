// The tree's numbering, and rows of DIMENSIONS numbers.

constexpr u32 NO_FACE = 0xffffffff;

// A byte in the second place of this float counts in ones, so one instruction converts it.
constexpr f32 WIDE_BIAS = 32768;

using Corners = Array<float3, 3>;

inline __device__ Corners corners_of(const Facet& facet) {
    return {xyz(facet.a), xyz(facet.b), xyz(facet.c)};
}

inline __device__ Corners corners_at(const DeviceMesh& mesh, const Array<u32, 3>& rows) {
    return {xyz(mesh.vertices[rows[0]]), xyz(mesh.vertices[rows[1]]), xyz(mesh.vertices[rows[2]])};
}

// The face's normal times its area, or a segment's times its length.
inline __device__ float3 flux_of(const Corners& at) {
    return DIMENSIONS == 2 ? cross(at[1] - at[0], float3{0, 0, 1})
                           : cross(at[1] - at[0], at[2] - at[0]) * 0.5f;
}

inline __device__ u32 first_leaf(const DeviceMesh& mesh, u32 member) {
    return first_row(mesh.members, member) / LEAF_FACES + member;
}

// The part that holds a whole member. It is in the slot of the last leaf, which has no node.
inline __device__ u32 root_of(const DeviceMesh& mesh, u32 member) {
    return 2 *
           (first_leaf(mesh, member) + (max(rows_in(mesh.members, member), 1u) - 1) / LEAF_FACES);
}

inline __device__ float3 load_row(const f32* rows, u64 row) {
    rows += DIMENSIONS * row;
    return {rows[0], rows[1], DIMENSIONS == 3 ? rows[2] : 0};
}

inline __device__ void store_row(f32* rows, u64 row, float3 values) {
    rows += DIMENSIONS * row;
    rows[0] = values.x, rows[1] = values.y;
    if (DIMENSIONS == 3) rows[2] = values.z;
}

// False for a NaN too.
inline __device__ bool is_within(float3 point, f32 limit) {
    return fabsf(point.x) <= limit && fabsf(point.y) <= limit && fabsf(point.z) <= limit;
}
