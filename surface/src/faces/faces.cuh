// A tree that counts in voxels, from the middle of each member's box.

inline __device__ float3 local(const DeviceFaces& faces, u32 member, double3 index) {
    return narrowed(index - xyz(faces.middles[member]));
}

// A leaf's first voxel.
inline __device__ float3 corner_of(const DeviceFaces& faces, const LeafOfBatch& own) {
    return local(faces, own.member, xyz(own.leaf->min >> LEAF_LOG2 << LEAF_LOG2));
}

inline __device__ float3 step_to(u32 offset) {
    return {f32(offset / 64), f32(offset / 8 % 8), f32(offset % 8)};
}

// Zero for a face with no area.
inline __device__ float3 normal_of(const Corners& at) {
    const double3 a = widened(at[0]), flux = cross(widened(at[1]) - a, widened(at[2]) - a);
    return dot(flux, flux) > 0 ? narrowed(flux * rsqrt(dot(flux, flux))) : float3{};
}
