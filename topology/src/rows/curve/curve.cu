// The keys by which rows are sorted along a curve. A thread owns a place in the order.

// Changes a voxel so that its Morton code becomes its place on Hilbert's curve.
__device__ void to_hilbert(u32 (&voxel)[3], u32 levels) {
    for (u32 level = levels; level-- > 1;) {
        const u32 below = (1u << level) - 1;
#pragma unroll
        for (u32 axis = 0; axis < 3; ++axis) {
            if (voxel[axis] >> level & 1) {
                voxel[0] ^= below;
            } else {
                const u32 differing = (voxel[0] ^ voxel[axis]) & below;
                voxel[0] ^= differing;
                voxel[axis] ^= differing;
            }
        }
    }
    voxel[1] ^= voxel[0];
    voxel[2] ^= voxel[1];
    u32 parities = voxel[2] >> 1;
#pragma unroll
    for (u32 by = 1; by < 32; by *= 2) parities ^= parities >> by;
    for (u32& c : voxel) c ^= parities;
}

// Along an axis, the windows from where a member's curve starts to `voxel`.
inline __device__ u32 steps_to(const Keying& keying, const IndexBox& bounds, u32 axis, i32 voxel) {
    const i32 corner = keying.is_shared ? keying.corner[axis] : bounds.min[axis];
    return window_of(keying.windows, axis, voxel) - window_of(keying.windows, axis, corner);
}

inline __device__ u32 depth_around(const Keying& keying, const IndexBox& bounds) {
    u32 spans = 1;
#pragma unroll
    for (u32 axis = 0; axis < 3; ++axis) spans |= steps_to(keying, bounds, axis, bounds.max[axis]);
    return 32 - __clz(spans);
}

inline __device__ u32 shared_depth(const Keying& keying, const Directory& batch) {
    u32 depth = keying.depth;
    for (u32 member = 0; keying.depth == 0 && member < batch.len; ++member) {
        const Census& census = batch.members[member].census;
        if (census.counts.voxels > 0) depth = max(depth, depth_around(keying, census.bounds));
    }
    return depth;
}

// The first sort starts from the rows as they lie.
KERNEL key_rows(Directory batch, u32 rows, const Coord* voxels,
                __grid_constant__ const Keying keying, u64 last_key, u64* keys, u32* order) {
    const u64 place = thread_index();
    if (place >= rows) return;
    if (keying.first_level == 0) order[place] = place;
    const u64 row = order[place];
    if (row >= counts_through(batch).voxels) {
        keys[place] = last_key;
        return;
    }
    const u32 member = member_of_voxel(batch, row);
    const IndexBox& bounds = batch.members[member].census.bounds;

    u32 window[3];
#pragma unroll
    for (u32 i = 0; i < 3; ++i)
        window[i] = steps_to(keying, bounds, keying.axes[i], voxels[row][keying.axes[i]]);
    if (keying.is_hilbert)
        to_hilbert(window,
                   keying.is_shared ? shared_depth(keying, batch) : depth_around(keying, bounds));
    u64 key = keying.member_bits > 0 ? member : 0;
    for (u32 level = keying.first_level + keying.levels; level-- > keying.first_level;) {
        for (const u32 c : window) key = key << 1 | (c >> level & 1);
    }
    keys[place] = key;
}

KERNEL widen(const u32* order, u32 rows, i64* widened) {
    if (thread_index() < rows) widened[thread_index()] = order[thread_index()];
}
