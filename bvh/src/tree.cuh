// The tree's numbering, and the keys that order a member's points.

inline __device__ u32 first_slot(const Members& members, u32 member) {
    return first_row(members, member) / LEAF_POINTS + member;
}

inline __device__ u32 leaves_in(const Members& members, u32 member) {
    return (rows_in(members, member) + LEAF_POINTS - 1) / LEAF_POINTS;
}

inline __device__ u64 every_third_bit(u64 bits) {
    bits = (bits | bits << 16) & 0x0000ff0000ff;
    bits = (bits | bits << 8) & 0x00f00f00f00f;
    bits = (bits | bits << 4) & 0x0c30c30c30c3;
    return (bits | bits << 2) & 0x249249249249;
}

// A cube around a member's bulk is cut into equal cells. All points outside it share the first key.
inline __device__ u64 key_of(const DeviceTree& tree, u32 member, Vector3 point) {
    constexpr f32 HALF = 1 << (AXIS_BITS - 1);
    const Root& root = tree.roots[member];
    bool is_inside = true;
    const auto spread = [&](Real position, u32 axis) {
        const f32 cell = HALF + HALF * f32((position - root.centre[axis]) * root.scale);
        is_inside &= cell >= 1 && cell < 2 * HALF;
        return every_third_bit(u32(cell));
    };
    const u64 morton = spread(point.x, 0) << 2 | spread(point.y, 1) << 1 | spread(point.z, 2);
    return u64(member) << tree.morton_bits |
           (is_inside ? morton >> (3 * AXIS_BITS - tree.morton_bits) : 0);
}

// Points with one key follow a Morton curve through the floats themselves, which needs no frame and
// tells any two points apart (Connor and Kumar, 2010).
struct Parting {
    // Of the highest bit in which two points differ, written out in fixed point. 0 if there is
    // none.
    u32 level = 0;
    bool is_before = false;

    __device__ Parting(const Array<Real, 3>& a, const Array<Real, 3>& b) {
        constexpr u32 BITS = 8 * sizeof(Word), FRACTION = IS_DOUBLE ? 52 : 23;
        constexpr Word SIGN = Word(1) << (BITS - 1);
#pragma unroll
        for (u32 axis = 0; axis < 3; ++axis) {
            const Word x = word_of(a[axis]), y = word_of(b[axis]), differing = x ^ y;
            const u32 exponent = max(max(x & ~SIGN, y & ~SIGN) >> FRACTION, Word(1));
            const u32 highest = BITS - 1 - (IS_DOUBLE ? __clzll(differing) : __clz(differing));
            const u32 bit = differing & SIGN ? u32(SIGN >> FRACTION) + FRACTION
                                             : exponent + min(highest, FRACTION);
            const u32 own = differing ? 3 * bit + 2 - axis : 0;
            if (own > level) level = own, is_before = (x < y) != bool((x | y) & SIGN);
        }
    }
};
