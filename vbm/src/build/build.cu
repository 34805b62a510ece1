// Builds both arrays in one sweep over the leaves, with no clearing beforehand.
//
// A lane owns two leaves, and a warp a run of one member's leaves. The warp also owns each word of
// the jump map, and each block, whose first position lies in its run. It puts those together in
// shared memory and writes them once.

using namespace vbm::detail;

constexpr u32 RUN = 2 * WARP;
constexpr u32 MOST_WORDS = RUN * LEAF_VOXELS / 64;

struct Staged {
    alignas(16) u64 words[MOST_WORDS];
    u8 leaves[MOST_WORDS];
};

// Where two neighbouring leaves start among the member's positions.
struct Starts {
    u64 first, second;
};

// One sector of a leaf tells where it starts and where it ends, which halves what is read. It is
// read as streaming, so that the jump map can stay in the L2 cache.
__device__ Starts starts_at(const Tree& tree, const Share& share, u64 index) {
    const u64 end = share.end_row - share.first_row;
    if (index >= tree.counts().leaves) return {end, end};
    const Leaf& leaf = tree.leaves()[index];
    const ulonglong2 tail = __ldcs(reinterpret_cast<const ulonglong2*>(&leaf.first_index));
    const u64 row = tree.member->before.voxels + tail.x - 1;
    const u32 voxels = (tail.y >> 6 * PREFIX_BITS) + __popcll(__ldcs(&leaf.mask.planes[7]));
    return {share.position_of(row) - share.first_position,
            share.position_of(row + voxels) - share.first_position};
}

__device__ void build_run(const BlockView& view, u32 member, u64 first_leaf, u32* first_leaf_ids,
                          u64* jump_map, Staged& staged) {
    const Tree tree(directory_of(view), member);
    if (first_leaf >= tree.counts().leaves) return;
    const Share share(view, member);
    const Starts mine = starts_at(tree, share, first_leaf + 2 * lane_index());
    Starts later = starts_at(tree, share, first_leaf + RUN);
    for (u32 i = lane_index(); i < MOST_WORDS / 2; i += WARP)
        reinterpret_cast<uint4*>(staged.words)[i] = {};
    __syncwarp();

    // From here on, positions count from the start of the run's first block.
    const u32 log2_width = view.log2_width, within_block = (1u << log2_width) - 1;
    const u64 origin = __shfl_sync(ALL_LANES, mine.first, 0) & ~u64(within_block);
    const u32 first = mine.first - origin, second = mine.second - origin,
              end = later.first - origin;
    const u32 begin = __shfl_sync(ALL_LANES, first, 0),
              next = __shfl_down_sync(ALL_LANES, first, 1);
    const u32 first_word = (begin + 63) / 64, words = (end + 63) / 64 - first_word;
    const u64 member_end = share.end_row - share.first_row;

    // Up to 63 leaves of the next run may start in this run's last word.
    if (later.second - origin < 64 * (first_word + words))
        later = starts_at(tree, share, first_leaf + RUN + 2 * lane_index());
    const auto mark = [&](u64 start) {
        const u32 position = start - origin, bit = position - 64 * first_word;
        if (start < member_end && (position & within_block) != 0 && bit < 64 * words) {
            atomicOr(reinterpret_cast<u32*>(staged.words) + bit / 32, 1u << bit % 32);
        }
    };
    mark(mine.first), mark(mine.second);
    if (lane_index() == 0 || later.first - origin != end) mark(later.first), mark(later.second);

    const auto block_from = [&](u32 position) { return (position + within_block) >> log2_width; };
    const u32 first_block = block_from(begin), middle = block_from(second);
    for (u32 block = block_from(first); block < block_from(lane_index() == WARP - 1 ? end : next);
         ++block) {
        staged.leaves[block - first_block] = 2 * lane_index() + (block >= middle);
    }
    __syncwarp();

    jump_map += (share.first_position + origin) / 64 + first_word;
    first_leaf_ids += ((share.first_position + origin) >> log2_width) + first_block;
#pragma unroll 4
    for (u32 i = lane_index(); i < words; i += WARP) jump_map[i] = staged.words[i];
    for (u32 i = lane_index(); i < block_from(end) - first_block; i += WARP)
        first_leaf_ids[i] = first_leaf + staged.leaves[i];
    __syncwarp();

    // The run that ends the member also clears the rest of its last block.
    if (begin < end && origin + end == member_end) {
        const u32 block_words = (block_from(end) << log2_width) / 64 - first_word;
        for (u32 i = words + lane_index(); i < block_words; i += WARP) jump_map[i] = 0;
    }
}

KERNEL build_blocks(__grid_constant__ const BlockView view, u32* first_leaf_ids, u64* jump_map) {
    __shared__ Staged staged[WARPS_PER_BLOCK];
    // Runs are numbered as blocks are: with one to spare for each member.
    const Member* members = directory_of(view).members;
    const auto first_run = [&](u32 member) { return members[member].before.leaves / RUN + member; };
    const u32 last = view.member_count - 1;
    const u64 runs = first_run(last) + (members[last].census.counts.leaves + RUN - 1) / RUN;
    for (u64 run = thread_index() / WARP; run < runs; run += thread_count() / WARP) {
        const u32 member = last_start_at_or_before(run, view.member_count, first_run);
        build_run(view, member, (run - first_run(member)) * RUN, first_leaf_ids, jump_map,
                  staged[warp_index()]);
    }
}
