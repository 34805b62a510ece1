// Space that repeats along some axes. The others have an infinite period.

// The image within half a period of the origin. Nothing is rounded.
inline __device__ Vector3 wrapped(const DeviceTree& tree, Vector3 point) {
    const auto along = [](Real at, Real length) {
        if (isinf(length)) return at;
        const Real rest = fmod(at, length);
        return 2 * fabs(rest) > length ? rest - copysign(length, rest) : rest;
    };
    return {along(point.x, tree.period[0]), along(point.y, tree.period[1]),
            along(point.z, tree.period[2])};
}
