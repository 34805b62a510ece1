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

// For the run from `first_leaf` on, whose first row is `row`, which moves on to the next run's. It
// is called by a whole warp. Leaves past the member's last start at its end.
__device__ Starts starts_of_run(const BlockView& view, const Tree& tree, const Share& share,
                                u64 first_leaf, u64& row) {
    const auto size = [&](u64 index) -> u32 {
        return index < tree.counts().leaves
                   ? __ldg(view.leaf_sizes + tree.member->before.leaves + index)
                   : 0;
    };
    const u32 first = size(first_leaf + 2 * lane_index()),
              second = size(first_leaf + 2 * lane_index() + 1);
    const u32 through = warp_inclusive_sum(first + second);
    const auto start = [&](u32 before) {
        return share.position_of(row + before) - share.first_position;
    };
    const Starts starts = {start(through - second - first), start(through - second)};
    row += __shfl_sync(ALL_LANES, through, WARP - 1);
    return starts;
}

__device__ void build_run(const BlockView& view, u32 member, u64 first_leaf, u32* first_leaf_ids,
                          u64* jump_map, Staged& staged) {
    const Tree tree(directory_of(view), member);
    if (first_leaf >= tree.counts().leaves) return;
    const Share share(view, member);
    u64 row = tree.first_row(tree.leaves()[first_leaf]);
    const Starts mine = starts_of_run(view, tree, share, first_leaf, row);
    // Up to 63 leaves of the next run may start in this run's last word.
    const Starts later = starts_of_run(view, tree, share, first_leaf + RUN, row);
    for (u32 i = lane_index(); i < MOST_WORDS / 2; i += WARP)
        reinterpret_cast<uint4*>(staged.words)[i] = {};
    __syncwarp();

    // From here on, positions count from the start of the run's first block.
    const u32 log2_width = view.log2_width, within_block = (1u << log2_width) - 1;
    const u64 origin = __shfl_sync(ALL_LANES, mine.first, 0) & ~u64(within_block);
    const u32 first = mine.first - origin, second = mine.second - origin,
              end = __shfl_sync(ALL_LANES, u32(later.first - origin), 0);
    const u32 begin = __shfl_sync(ALL_LANES, first, 0),
              next = __shfl_down_sync(ALL_LANES, first, 1);
    const u32 first_word = (begin + 63) / 64, words = (end + 63) / 64 - first_word;
    const u64 member_end = share.end_row - share.first_row;

    const auto mark = [&](u64 start) {
        const u32 position = start - origin, bit = position - 64 * first_word;
        if (start < member_end && (position & within_block) != 0 && bit < 64 * words) {
            atomicOr(reinterpret_cast<u32*>(staged.words) + bit / 32, 1u << bit % 32);
        }
    };
    mark(mine.first), mark(mine.second);
    mark(later.first), mark(later.second);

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
