// The first phase of a pass: mark every output leaf that the input may reach.
//
// A seed is a box of input voxels: the box around a leaf's voxels, a single voxel, or a dense box.
// A thread owns a seed, or a share of one whose image is large.

struct Seed {
    u32 member;
    IndexBox voxels;
    bool exists;
};

__device__ u64 seed_count(const Voxels& input) {
    return input.is_void ? counts_through(input.trees).leaves : input.seeds;
}

__device__ Seed seed_at(const Voxels& input, u64 index, u32 voxels_log2) {
    if (input.boxes) return {u32(index), input.boxes[index], !is_empty(input.boxes[index])};

    const u64 leaf_index = index >> voxels_log2;
    const LeafOfBatch found =
        input.trees.bytes
            ? leaf_of_batch(input.trees, leaf_index)
            : LeafOfBatch{u32(input.leaves[leaf_index].first_index), input.leaves + leaf_index};
    const int4 head = __ldg(reinterpret_cast<const int4*>(found.leaf));
    const Coord low = {head.x, head.y, head.z};
    if (voxels_log2 == 0) {
        const Coord extent = {head.w & 0xff, head.w >> 8 & 0xff, head.w >> 16 & 0xff};
        return {found.member, {low, low + extent}, true};
    }
    const u32 offset = index % LEAF_VOXELS;
    const Coord voxel = child_at(low >> LEAF_LOG2, offset, LEAF_LOG2);
    return {found.member, {voxel, voxel}, is_active(*found.leaf, offset)};
}

// It may be empty.
__device__ IndexBox share_of(const IndexBox& leaves, u32 share, const Split& split) {
    IndexBox part;
#pragma unroll
    for (u32 axis = 0; axis < 3; ++axis) {
        const u32 log2 = split.axes_log2[axis], len = leaves.max[axis] - leaves.min[axis] + 1;
        const u32 number = share & ((1 << log2) - 1);
        part.min[axis] = leaves.min[axis] + u32(u64(len) * number >> log2);
        part.max[axis] = leaves.min[axis] + u32(u64(len) * (number + 1) >> log2) - 1;
        share >>= log2;
    }
    return part;
}

// Those of `leaves` that lie in `lower`. A word holds two runs along z.
__device__ void mark_within(u32* words, Coord lower, const IndexBox& leaves) {
    const auto from = [&](u32 axis) { return max(leaves.min[axis] - 16 * lower[axis], 0); };
    const auto to = [&](u32 axis) { return min(leaves.max[axis] - 16 * lower[axis], 15); };
    const u32 run = (2 << to(2)) - (1 << from(2));
#pragma unroll 1
    for (i32 y = from(1) & ~1; y <= to(1); y += 2) {
        const u32 bits = (y >= from(1) ? run : 0) | (y < to(1) ? run << 16 : 0);
#pragma unroll 1
        for (i32 x = from(0); x <= to(0); ++x) atomicOr(words + 8 * x + y / 2, bits);
    }
}

// False if the table is full.
__device__ bool mark_leaves(const Table& table, Marks& marks, u32 member, const IndexBox& leaves) {
    const Coord first = leaves.min >> LOWER_LOG2, last = leaves.max >> LOWER_LOG2;
    // It is one loop, so that lanes stay together whichever axes they cross a border on.
    for (Coord lower = first; lower[0] <= last[0];) {
        const auto mark = [&](u32* words) { mark_within(words, lower, leaves); };
        if (!marks.with_words(table, key_of(member, lower), mark)) return false;
        if (++lower[2] > last[2]) lower[2] = first[2], ++lower[1];
        if (lower[1] > last[1]) lower[1] = first[1], ++lower[0];
    }
    return true;
}

KERNEL __launch_bounds__(MARK_THREADS, 6) mark(Table table, DeviceStep step, Split split) {
    __shared__ Marks marks;
    const u32 shares_log2 = split.axes_log2[0] + split.axes_log2[1] + split.axes_log2[2];
    for (u32 i = 0; i < step.input_count; ++i) {
        const Voxels input = input_at(step, i);
        const u64 items = seed_count(input) << (split.voxels_log2 + shares_log2);
        for (u64 first = u64(blockIdx.x) * blockDim.x; first < items; first += thread_count()) {
            const u64 item = min(first + threadIdx.x, items - 1);
            const Seed seed = seed_at(input, item >> shares_log2, split.voxels_log2);
            const IndexBox voxels = image(step.reach, seed.voxels);
            const IndexBox leaves =
                share_of({voxels.min >> LEAF_LOG2, voxels.max >> LEAF_LOG2}, item, split);
            marks.clear(key_of(seed.member, leaves.min >> LOWER_LOG2));
            const bool has_any = first + threadIdx.x < items && seed.exists && !is_empty(voxels) &&
                                 !is_empty(leaves);
            const bool full = has_any && !mark_leaves(table, marks, seed.member, leaves);
            if (__syncthreads_or(full) || !marks.enter(table)) return;
        }
    }
}
