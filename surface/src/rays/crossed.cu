// Marks the cells that may hold a zero, so that a ray reads values only there.

// A u64 has a bit for each of 4³ parts: the cells of a brick, or the leaves of a block.
constexpr u32 BRICK_SPAN = 2, BLOCK_SPAN = LEAF_LOG2 + 2;

inline __device__ u32 bit_of(Coord part) { return slot_of(part, 2); }

// The power of two that is the width of the widest empty cube around a part. -1 if its bit is set.
inline __device__ i32 empty_span(u64 bits, Coord part) {
    constexpr u32 CUBE_OF_TWO = 0x330033, EVEN = 0b101010;
    if (bits >> bit_of(part) & 1) return -1;
    return u32(bits >> (bit_of(part) & EVEN)) & CUBE_OF_TWO ? 0 : bits ? 1 : 2;
}

KERNEL mask_signs(DeviceField field, Signs* signs) {
    mask_values(
        field, signs, [](f32 value) { return isfinite(value) && value >= 0; },
        [](f32 value) { return isfinite(value) && value <= 0; });
}

// A thread owns a plane of a leaf. `blocks` must start as zeros.
KERNEL mark_cells(DeviceField field, const Signs* signs, Crossed* crossed, Blocks* blocks) {
    const u64 number = thread_index() / 8;
    if (number >= field.leaves) return;
    const LeafOfBatch own = leaf_of_batch(field.batch, number);
    const Tree tree(field.batch, own.member);
    const Coord at = own.leaf->min >> LEAF_LOG2;
    const i32 x = lane_index() % 8;
    const u32 lanes = 0xffu << (lane_index() - x);
    const Leaf* found = tree.find_leaf(at + Coord{x / 4, x / 2 % 2, x % 2});
    const u32 neighbour = found ? found - tree.leaves() : NO_LEAF;

    u64 not_below = 0, not_above = 0, broken = 0;
#pragma unroll
    for (u32 i = 0; i < 8; ++i) {
        const u32 plane = x + i / 4, leaf = __shfl_sync(lanes, neighbour, plane / 8 * 4 + i % 4, 8);
        const Signs* theirs = signs + tree.member->before.leaves + leaf;
        const u64 high = leaf == NO_LEAF ? 0 : theirs->not_below.planes[plane % 8],
                  low = leaf == NO_LEAF ? 0 : theirs->not_above.planes[plane % 8];
        // Our cells that have one of these voxels for a corner.
        const auto cells_at = [&](u64 voxels) {
            voxels = i % 2 ? (voxels & FIRST_COLUMN) << 7 : voxels | (voxels & ~FIRST_COLUMN) >> 1;
            return i / 2 % 2 ? voxels << 56 : voxels | voxels >> 8;
        };
        not_below |= cells_at(high), not_above |= cells_at(low), broken |= cells_at(~(high | low));
    }
    const u64 cells = not_below & not_above & ~broken;
#pragma unroll
    for (u32 i = 0; i < 4; ++i) {
        const u32 quarter = cells >> (i / 2 * 32 + i % 2 * 4) & 0x0f0f0f0f;
        reinterpret_cast<u16*>(&crossed[number].bricks[x / 4 * 4 + i])[x % 4] =
            __byte_perm(quarter | quarter >> 4, 0, 0x20);
    }
    crossed[number].leaves[x] = neighbour;
    if (!__any_sync(lanes, cells != 0) || x != 0) return;
    const u32 lower =
        tree.member->before.lowers + (tree.find_lower(at >> LOWER_LOG2) - tree.lowers());
    atomicOr(&blocks[lower].leaves[bit_of(at >> 2)], 1ull << bit_of(at));
}
