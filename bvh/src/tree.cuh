// The tree's numbering, and the keys that order a sample's points.

inline __device__ u32 first_slot(const Members& samples, u32 sample) {
    return first_row(samples, sample) / LEAF_POINTS + sample;
}

inline __device__ u32 leaves_in(const Members& samples, u32 sample) {
    return (rows_in(samples, sample) + LEAF_POINTS - 1) / LEAF_POINTS;
}

// Most cells cover [-1, 1] evenly. The rest go on logarithmically, so that points far outside the
// bulk keep an order without costing it any precision.
inline __device__ u32 cell_of(f32 scaled) {
    constexpr f32 HALF = 1 << (AXIS_BITS - 1), EVEN_SHARE = 0.875f, OCTAVES = 32;
    const f32 size = fabsf(scaled);
    const f32 warped =
        size <= 1 ? size * EVEN_SHARE : EVEN_SHARE + __log2f(size) * ((1 - EVEN_SHARE) / OCTAVES);
    return fminf(fmaxf(HALF + HALF * copysignf(warped, scaled), 0), 2 * HALF - 1);
}

inline __device__ u64 every_third_bit(u64 bits) {
    bits = (bits | bits << 16) & 0x0000ff0000ff;
    bits = (bits | bits << 8) & 0x00f00f00f00f;
    bits = (bits | bits << 4) & 0x0c30c30c30c3;
    return (bits | bits << 2) & 0x249249249249;
}

inline __device__ u64 key_of(const DeviceTree& tree, u32 sample, float3 point) {
    const Root& root = tree.roots[sample];
    const auto spread = [&](f32 position, u32 axis) {
        return every_third_bit(cell_of((position - root.centre[axis]) * root.scale));
    };
    const u64 morton = spread(point.x, 0) << 2 | spread(point.y, 1) << 1 | spread(point.z, 2);
    return u64(sample) << tree.morton_bits | morton >> (3 * AXIS_BITS - tree.morton_bits);
}
