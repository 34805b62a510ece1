// One of a caller's rays.

struct GivenRay {
    const DeviceRays& given;
    const u64 row;
    const u32 member = member_holding(given.members, row);
    const Placement& placement = given.placements[member];
    const double3 origin = load_position(given.origins, given.is_double, row),
                  direction = load_position(given.directions, given.is_double, row);
    // Voxels for each unit of t.
    f64 speed = 1;

    __device__ bool is_finite() const {
        return dot(origin, double3{}) + dot(direction, double3{}) == 0;
    }

    // The ray in voxels, with a `way` of the length 1. False if it has none.
    __device__ bool aim(double3& start, double3& way, Stretch& stretch) {
        start = to_voxels(placement, origin - xyz(placement.origin));
        const double3 step = to_voxels(placement, direction);
        if (dot(start, double3{}) != 0 || !(length(step) > 0 && isfinite(length(step))))
            return false;
        speed = length(step), way = step * (1 / speed);
        stretch = {given.range[0] * speed, given.range[1] * speed};
        return true;
    }
};
