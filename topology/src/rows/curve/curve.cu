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

// The first sort starts from the rows as they lie.
KERNEL key_rows(Directory batch, u32 rows, const Coord* voxels, Digits digits, u64* keys,
                u32* order) {
    const u64 place = thread_index();
    if (place >= rows) return;
    if (digits.first_level == 0) order[place] = place;
    const u64 row = order[place];
    const auto first_row = [&](u32 member) { return batch.members[member].before.voxels; };
    const u32 member = last_start_at_or_before(row, batch.len, first_row);
    const IndexBox bounds = batch.members[member].census.bounds;

    u32 voxel[3], spans = 0;
#pragma unroll
    for (u32 axis = 0; axis < 3; ++axis) {
        voxel[axis] = u32(voxels[row][axis]) - u32(bounds.min[axis]);
        spans |= u32(bounds.max[axis]) - u32(bounds.min[axis]);
    }
    if (digits.is_hilbert) to_hilbert(voxel, 32 - __clz(spans));
    u64 key = digits.member_bits > 0 ? member : 0;
    for (u32 level = digits.first_level + digits.levels; level-- > digits.first_level;) {
        for (const u32 c : voxel) key = key << 1 | (c >> level & 1);
    }
    keys[place] = key;
}

KERNEL widen(const u32* order, u32 rows, i64* widened) {
    if (thread_index() < rows) widened[thread_index()] = order[thread_index()];
}
