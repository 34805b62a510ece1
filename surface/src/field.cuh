// Grids with a value for each voxel.

constexpr u32 NO_LEAF = 0xffffffff;
constexpr u32 LEAF_WORDS = LEAF_VOXELS / WARP;
// The widths of a lower and an upper node in voxels are 2 to these powers.
constexpr u32 LOWER_SPAN = LEAF_LOG2 + LOWER_LOG2, UPPER_SPAN = LOWER_SPAN + UPPER_LOG2;

inline __device__ double3 xyz(const Array<f64, 3>& a) { return {a[0], a[1], a[2]}; }
inline __device__ double3 xyz(const Coord& a) { return {f64(a[0]), f64(a[1]), f64(a[2])}; }

inline __device__ Coord unit_step(u32 axis) { return {axis == 0, axis == 1, axis == 2}; }

// The sum of three rows, each times its part of `by`.
inline __device__ double3 combined(const Array<Array<f64, 3>, 3>& rows, double3 by) {
    return xyz(rows[0]) * by.x + xyz(rows[1]) * by.y + xyz(rows[2]) * by.z;
}

inline __device__ double3 to_voxels(const Placement& placement, double3 step) {
    const auto& rows = placement.inverse;
    return {dot(xyz(rows[0]), step), dot(xyz(rows[1]), step), dot(xyz(rows[2]), step)};
}

// In the world, as a row of three f32 or f64.
inline __device__ void store_position(u8* rows, bool is_double, u64 row, const Placement& placement,
                                      double3 index) {
    const double3 position = xyz(placement.origin) + combined(placement.steps, index);
    if (is_double) {
        reinterpret_cast<double3*>(rows)[row] = position;
    } else {
        reinterpret_cast<float3*>(rows)[row] = narrowed(position);
    }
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

// The values of the voxels `WARP * word + lane`. One that is not active has infinity.
inline __device__ void load_values(const DeviceField& field, const LeafOfBatch& own,
                                   f32 (&mine)[LEAF_WORDS]) {
    const f32* values = field.values + Tree(field.batch, own.member).first_row(*own.leaf);
    for_each_word(*own.leaf, [&](u32 word, bool is_active, u32 rank) {
        mine[word] = is_active ? values[rank] : unbounded();
    });
}

// Writes a pair of masks for each leaf: the voxels whose values pass each test. A warp owns a leaf.
template <class Pair, class First, class Second>
__device__ void mask_values(const DeviceField& field, Pair* pairs, First first, Second second) {
    static_assert(sizeof(Pair) == 2 * sizeof(Mask));
    const u64 number = thread_index() / WARP;
    if (number >= field.leaves) return;
    f32 mine[LEAF_WORDS];
    load_values(field, leaf_of_batch(field.batch, number), mine);
    u32 bits = 0;
#pragma unroll
    for (u32 word = 0; word < LEAF_WORDS; ++word) {
        const u32 firsts = __ballot_sync(ALL_LANES, first(mine[word])),
                  seconds = __ballot_sync(ALL_LANES, second(mine[word]));
        if (lane_index() % LEAF_WORDS == word) bits = lane_index() < LEAF_WORDS ? firsts : seconds;
    }
    reinterpret_cast<u32*>(pairs + number)[lane_index()] = bits;
}
