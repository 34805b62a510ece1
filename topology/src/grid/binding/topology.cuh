// Finding one's way in a batch. `cuscratch_topology::source` lists what is public.

namespace topology {

using Ijk = Array<i32, 3>;
using Vector = Array<f64, 3>;

namespace detail {

inline __device__ Directory directory_of(const GridView& view) {
    return {view.grid_bytes, reinterpret_cast<const Member*>(view.members), nullptr,
            view.member_count};
}

inline __device__ const GridHeader& header_of(const GridView& view, u32 member) {
    return *reinterpret_cast<const GridHeader*>(Tree(directory_of(view), member).grid);
}

inline __device__ Vector times(const Array<f64, 9>& matrix, const Vector& vector) {
    Vector product = {};
#pragma unroll
    for (u32 i = 0; i < 9; ++i) product[i / 3] += matrix[i] * vector[i % 3];
    return product;
}

inline __device__ bool is_diagonal(const Array<f64, 9>& matrix) {
    return matrix[1] == 0 && matrix[2] == 0 && matrix[3] == 0 && matrix[5] == 0 && matrix[6] == 0 &&
           matrix[7] == 0;
}

}  // namespace detail

inline __device__ u32 member_count(const GridView& view) { return view.member_count; }

inline __device__ u64 row_count(const GridView& view) {
    return view.member_count == 0 ? 0 : counts_through(detail::directory_of(view)).voxels;
}

inline __device__ u64 first_row(const GridView& view, u32 member) {
    return detail::directory_of(view).members[member].before.voxels;
}

inline __device__ u64 end_row(const GridView& view, u32 member) {
    return first_row(view, member) +
           detail::directory_of(view).members[member].census.counts.voxels;
}

inline __device__ i64 row_of(const GridView& view, u32 member, Ijk voxel) {
    return detail::Tree(detail::directory_of(view), member).find_row(voxel);
}

// It divides where it can, so that a point on a border lands in the voxel that was built for it.
inline __device__ Vector to_index(const GridView& view, u32 member, Vector world) {
    const detail::GridHeader& header = detail::header_of(view, member);
#pragma unroll
    for (u32 axis = 0; axis < 3; ++axis) world[axis] -= header.translation[axis];
    if (!detail::is_diagonal(header.matrix)) return detail::times(header.inverse, world);
    return {world[0] / header.matrix[0], world[1] / header.matrix[4], world[2] / header.matrix[8]};
}

inline __device__ Vector to_world(const GridView& view, u32 member, Vector index) {
    const detail::GridHeader& header = detail::header_of(view, member);
    Vector world = detail::times(header.matrix, index);
#pragma unroll
    for (u32 axis = 0; axis < 3; ++axis) world[axis] += header.translation[axis];
    return world;
}

inline __device__ Ijk voxel_of(Vector index) {
    return {__double2int_rd(index[0] + 0.5), __double2int_rd(index[1] + 0.5),
            __double2int_rd(index[2] + 0.5)};
}

}  // namespace topology
