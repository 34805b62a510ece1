// Grids with a value for each voxel.

constexpr u32 LEAF_WORDS = LEAF_VOXELS / WARP;
// The widths of a lower and an upper node in voxels are 2 to these powers.
constexpr u32 LOWER_SPAN = LEAF_LOG2 + LOWER_LOG2, UPPER_SPAN = LOWER_SPAN + UPPER_LOG2;

inline __device__ double3 xyz(const Array<f64, 3>& a) { return {a[0], a[1], a[2]}; }
inline __device__ double3 xyz(const Coord& a) { return {f64(a[0]), f64(a[1]), f64(a[2])}; }

// The sum of three rows, each times its part of `by`.
inline __device__ double3 combined(const Array<Array<f64, 3>, 3>& rows, double3 by) {
    return xyz(rows[0]) * by.x + xyz(rows[1]) * by.y + xyz(rows[2]) * by.z;
}

inline __device__ double3 to_voxels(const Placement& placement, double3 step) {
    const auto& rows = placement.inverse;
    return {dot(xyz(rows[0]), step), dot(xyz(rows[1]), step), dot(xyz(rows[2]), step)};
}

inline __device__ double3 load_position(const u8* rows, bool is_double, u64 row) {
    return is_double ? xyz(reinterpret_cast<const Array<f64, 3>*>(rows)[row])
                     : widened(xyz(reinterpret_cast<const Array<f32, 3>*>(rows)[row]));
}

// Calls `visit(word, is_active, rank)` with the whole warp, for the voxels `WARP * word + lane`.
template <class Visit>
__device__ void for_each_word(const Leaf& leaf, Visit visit) {
    u32 before = 0;
#pragma unroll
    for (u32 word = 0; word < LEAF_WORDS; ++word) {
        const u32 active = __ldg(reinterpret_cast<const u32*>(&leaf.mask) + word);
        visit(word, bool(active >> lane_index() & 1),
              before + __popc(active & ((1u << lane_index()) - 1)));
        before += __popc(active);
    }
}
