// Ragged rows of points.

// A 2-D point has z = 0, which changes no distance.
inline __device__ Vector3 point_at(const Points& points, u32 row) {
    const Real* point = points.coordinates + u64(row) * points.dimensions;
    return {point[0], point[1], points.dimensions == 3 ? point[2] : 0};
}

inline __device__ void store_point(Real* coordinates, u64 row, u32 dimensions, Vector3 point) {
    Real* place = coordinates + row * dimensions;
    place[0] = point.x, place[1] = point.y;
    if (dimensions == 3) place[2] = point.z;
}

inline __device__ bool is_picked(const Choice& choice, u64 row) {
    return !choice.mask || (choice.mask[row] != 0) == choice.wanted;
}
