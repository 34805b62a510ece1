// Spreads a band's sides through its leaves, then through its lower nodes, and then its upper ones.

// With each voxel's six neighbours in the leaf. Each eight lanes have its planes.
inline __device__ u64 spread(u64 plane) {
    const u64 across =
        __shfl_up_sync(ALL_LANES, plane, 1, 8) | __shfl_down_sync(ALL_LANES, plane, 1, 8);
    return plane | across | plane << 8 | plane >> 8 | (plane << 1 & ~FIRST_COLUMN) |
           (plane & ~FIRST_COLUMN) >> 1;
}

// A warp owns a leaf.
KERNEL fill_leaves(DeviceField field, DeviceSides sides) {
    const u64 number = thread_index() / WARP;
    if (number >= field.leaves) return;
    const LeafOfBatch own = leaf_of_batch(field.batch, number);
    f32 mine[LEAF_WORDS];
    load_values(field, own, mine);
    u64 inside = 0, known = own.leaf->mask.planes[lane_index() % 8];
#pragma unroll
    for (u32 word = 0; word < LEAF_WORDS; ++word) {
        const u64 bits = __ballot_sync(ALL_LANES, mine[word] < 0);
        if (word / 2 == lane_index() % 8) inside |= bits << WARP * (word % 2);
    }
    while (__any_sync(ALL_LANES, ~known != 0)) {
        inside |= spread(inside) & ~known;
        known = spread(known);
    }
    if (lane_index() < 8) sides.leaves[number].planes[lane_index()] = inside;
}

// A block of NODE_THREADS owns a node that is 2^LOG2 children wide, each of which is 2^SPAN voxels
// wide. `is_inside` knows the voxels of the children.
template <u32 LOG2, u32 SPAN, class Node, class IsInside>
__device__ void fill_node(const Node& node, u32* result, IsInside is_inside) {
    constexpr u32 WIDTH = 1 << LOG2, LINES = WIDTH * WIDTH, WHOLE_LINE = ~0u >> (32 - WIDTH);
    constexpr i32 LAST = (1 << SPAN) - 1;
    __shared__ u32 open[LINES], known[LINES], inside[LINES];
    const u32 line = threadIdx.x;
    if (line < LINES) {
        open[line] = ~(node.children[line * WIDTH / 64] >> line * WIDTH % 64) & WHOLE_LINE;
        known[line] = inside[line] = 0;
    }
    __syncthreads();

    // Each child tells its empty neighbours the side of the voxel that faces them.
    const Coord corner = node.bounds.min >> (LOG2 + SPAN) << (LOG2 + SPAN);
    for (u32 slot = threadIdx.x; slot < LINES * WIDTH; slot += NODE_THREADS) {
        if (open[slot / WIDTH] >> slot % WIDTH & 1) continue;
        const Coord child = child_at({}, slot, LOG2);
#pragma unroll
        for (u32 way = 0; way < 6; ++way) {
            Coord next = child, facing = {LAST / 2, LAST / 2, LAST / 2};
            next[way / 2] += way % 2 ? 1 : -1;
            facing[way / 2] = way % 2 ? LAST : 0;
            if (u32(next[way / 2]) >= WIDTH) continue;
            const u32 theirs = next[0] * WIDTH + next[1], bit = open[theirs] & 1u << next[2];
            if (bit == 0) continue;
            atomicOr(known + theirs, bit);
            if (is_inside(corner + (child << SPAN) + facing)) atomicOr(inside + theirs, bit);
        }
    }
    __syncthreads();

    const auto spread_of = [&](const u32* lines) {
        const u32 x = line / WIDTH, y = line % WIDTH, own = lines[line];
        const u32 across = lines[line - (x > 0) * WIDTH] | lines[line + (x < WIDTH - 1) * WIDTH] |
                           lines[line - (y > 0)] | lines[line + (y < WIDTH - 1)];
        return (own | own << 1 | own >> 1 | across) & open[line];
    };
    // Once the inside gains nothing, all that is left is outside.
    for (u32 gained = 1; __syncthreads_or(gained);) {
        gained = line < LINES ? spread_of(inside) & ~known[line] : 0;
        const u32 reached = line < LINES ? spread_of(known) : 0;
        __syncthreads();
        if (line < LINES) inside[line] |= gained, known[line] = reached;
    }
    if (line < LINES) result[u64(blockIdx.x) * LINES + line] = inside[line];
}

KERNEL __launch_bounds__(NODE_THREADS) fill_lowers(Directory batch, DeviceSides sides) {
    const auto first_of = [&](u32 member) { return batch.members[member].before.lowers; };
    const Tree tree(batch, last_start_at_or_before(blockIdx.x, batch.len, first_of));
    const LowerNode& node = tree.lowers()[blockIdx.x - tree.member->before.lowers];
    fill_node<LOWER_LOG2, LEAF_LOG2>(node, sides.lowers, [&](Coord voxel) {
        return SideBits{sides, tree}.in_lower(node, voxel);
    });
}

KERNEL __launch_bounds__(NODE_THREADS) fill_uppers(Directory batch, DeviceSides sides) {
    const auto first_of = [&](u32 member) { return batch.members[member].before.uppers; };
    const Tree tree(batch, last_start_at_or_before(blockIdx.x, batch.len, first_of));
    const UpperNode& node = tree.uppers()[blockIdx.x - tree.member->before.uppers];
    fill_node<UPPER_LOG2, LOWER_SPAN>(node, sides.uppers, [&](Coord voxel) {
        return SideBits{sides, tree}.in_lower(*child_of(&node, voxel >> LOWER_SPAN), voxel);
    });
}
