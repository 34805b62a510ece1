// Coordinates, boxes, and the 8 x 8 x 8 bits of a leaf.

constexpr i32 I32_MAX = 0x7fffffff;
constexpr i32 I32_MIN = -I32_MAX - 1;
constexpr u32 LEAF_VOXELS = 512;

inline __device__ Coord operator+(Coord a, Coord b) {
    return {a[0] + b[0], a[1] + b[1], a[2] + b[2]};
}
inline __device__ Coord operator>>(Coord a, u32 bits) {
    return {a[0] >> bits, a[1] >> bits, a[2] >> bits};
}
inline __device__ Coord operator<<(Coord a, u32 bits) {
    return {i32(u32(a[0]) << bits), i32(u32(a[1]) << bits), i32(u32(a[2]) << bits)};
}
inline __device__ bool operator==(Coord a, Coord b) {
    return a[0] == b[0] && a[1] == b[1] && a[2] == b[2];
}

inline __device__ IndexBox empty_box() {
    return {{I32_MAX, I32_MAX, I32_MAX}, {I32_MIN, I32_MIN, I32_MIN}};
}

inline __device__ bool is_empty(const IndexBox& box) {
    return box.min[0] > box.max[0] || box.min[1] > box.max[1] || box.min[2] > box.max[2];
}

inline __device__ void include(IndexBox& box, const IndexBox& other) {
#pragma unroll
    for (u32 axis = 0; axis < 3; ++axis) {
        box.min[axis] = min(box.min[axis], other.min[axis]);
        box.max[axis] = max(box.max[axis], other.max[axis]);
    }
}

// Bits `first` to `last` of a byte, both included. Either may lie outside it.
inline __device__ u32 byte_range(i64 first, i64 last) {
    const u32 begin = min(max(first, 0ll), 8ll), end = min(max(last + 1, 0ll), 8ll);
    return ((1u << end) - 1) & ~((1u << begin) - 1);
}

// The voxels of the leaf `at` that lie in `box`.
inline __device__ Mask mask_within(const IndexBox& box, Coord at) {
    const auto inside = [&](u32 axis) {
        const i64 origin = 8ll * at[axis];
        return byte_range(box.min[axis] - origin, box.max[axis] - origin);
    };
    const u32 xs = inside(0), ys = inside(1), zs = inside(2);
    u64 plane = 0;
    Mask mask;
#pragma unroll
    for (u32 y = 0; y < 8; ++y) plane |= u64(ys >> y & 1 ? zs : 0) << 8 * y;
#pragma unroll
    for (u32 x = 0; x < 8; ++x) mask.planes[x] = xs >> x & 1 ? plane : 0;
    return mask;
}

inline __device__ void keep_within(const IndexBox& box, Coord at, Mask& mask) {
    const Mask inside = mask_within(box, at);
#pragma unroll
    for (u32 x = 0; x < 8; ++x) mask.planes[x] &= inside.planes[x];
}

inline __device__ u64 bits_below(u32 bit) { return (1ull << bit) - 1; }

// The position of the set bit that has `rank` set bits below it.
inline __device__ u32 nth_set_bit(u64 word, u32 rank) {
    u32 bits = word, position = 0;
    if (__popc(bits) <= rank) rank -= __popc(bits), bits = word >> 32, position = 32;
#pragma unroll
    for (u32 step = 16; step > 0; step /= 2) {
        const u32 below = __popc(bits & ((1u << step) - 1));
        if (below <= rank) rank -= below, position += step, bits >>= step;
    }
    return position;
}

// The planes `x`, which is even, and `x + 1`, in one load through the read-only cache.
inline __device__ ulonglong2 load_planes(const Mask& stored, u32 x) {
    return __ldg(reinterpret_cast<const ulonglong2*>(&stored.planes[x]));
}

inline __device__ Mask load_mask(const Mask& stored) {
    Mask mask;
#pragma unroll
    for (u32 x = 0; x < 8; x += 2) {
        const ulonglong2 planes = load_planes(stored, x);
        mask.planes[x] = planes.x;
        mask.planes[x + 1] = planes.y;
    }
    return mask;
}

inline __device__ u32 count_voxels(const Mask& mask) {
    u32 count = 0;
#pragma unroll
    for (u32 x = 0; x < 8; ++x) count += __popcll(mask.planes[x]);
    return count;
}

// The box around the voxels of the leaf at `origin`. The mask must not be empty.
inline __device__ IndexBox bounds_of(const Mask& mask, Coord origin) {
    u64 rows = 0;
    u32 xs = 0;
#pragma unroll
    for (u32 x = 0; x < 8; ++x) {
        rows |= mask.planes[x];
        xs |= u32(mask.planes[x] != 0) << x;
    }
    u32 zs = u32(rows) | u32(rows >> 32);
    zs |= zs >> 16;
    zs = (zs | zs >> 8) & 0xff;
    const Coord low = {__ffs(xs) - 1, (__ffsll(rows) - 1) / 8, __ffs(zs) - 1};
    const Coord high = {31 - __clz(xs), (63 - __clzll(rows)) / 8, 31 - __clz(zs)};
    return {origin + low, origin + high};
}

// Writes the offset of each voxel to `list`, in row order, and returns their number. Called by one
// whole warp, with `list` in shared memory.
inline __device__ u32 list_voxels(const Mask& stored, u16* list) {
    u32 bits = reinterpret_cast<const u16*>(&stored)[lane_index()];
    const u32 through = warp_inclusive_sum(u32(__popc(bits)));
    for (u32 at = through - __popc(bits); bits != 0; bits &= bits - 1) {
        list[at++] = 16 * lane_index() + __ffs(bits) - 1;
    }
    __syncwarp();
    return __shfl_sync(ALL_LANES, through, WARP - 1);
}
