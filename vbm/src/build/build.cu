// Builds both arrays in one sweep over the leaves, with no clearing beforehand.
//
// A thread owns two leaves, and a block a run of leaves. The block also owns each word of the jump
// map whose first position lies in its run. It puts those together in shared memory and writes them
// once.

using namespace vbm::detail;

constexpr u32 RUN = 2 * THREADS;

// As many as a run of full leaves has. Only gaps between members take more than one window.
constexpr u32 WINDOW_WORDS = RUN * LEAF_VOXELS / 64;

// A leaf's positions. They are empty if it has no row in the blocks.
struct Extent {
    u64 begin, end;
    u32 index_in_member;
};

struct Pair {
    Extent first, second;
};

// Of the leaf `index`, and of the next one if that is neither its member's last nor beyond it. One
// sector of a leaf tells where both start, which halves what is read from memory.
__device__ Pair pair_at(const BlockView& view, u64 index, bool& has_second) {
    const auto [member, leaf] = leaf_of_batch(directory_of(view), index);
    const Tree tree(directory_of(view), member);
    const Share share(view, member);
    const u32 index_in_member = index - tree.member->before.leaves;
    has_second = index_in_member + 2 < tree.counts().leaves;
    const u64 row = tree.first_row(*leaf), end_row = tree.first_row(leaf[has_second ? 2 : 0]);
    const u64 middle = share.position_of(row + voxel_count(*leaf));
    return {{share.position_of(row), middle, index_in_member},
            {middle, share.position_of(end_row), index_in_member + 1}};
}

KERNEL __launch_bounds__(THREADS)
    build_blocks(__grid_constant__ const BlockView view, u64 block_count, u32* first_leaf_ids,
                 u64* jump_map) {
    __shared__ u64 window[WINDOW_WORDS];
    __shared__ u64 run_begin;
    __shared__ Extent next_leaf;
    const Member& last = directory_of(view).members[view.member_count - 1];
    const u64 leaves = last.before.leaves + last.census.counts.leaves;
    const u32 log2_width = view.log2_width;
    const u64 end = block_count << log2_width;
    const auto extent_or_none = [&](u64 index) {
        bool unused;
        return index < leaves ? pair_at(view, index, unused).first : Extent{end, end};
    };
    const auto name_blocks = [&](const Extent& leaf) {
        const u64 first = leaf.begin + bits_below(log2_width) >> log2_width;
        const u32 count = (leaf.end + bits_below(log2_width) >> log2_width) - first;
        for (u32 i = 0; i < count; ++i) first_leaf_ids[first + i] = leaf.index_in_member;
    };

    for (u64 first = u64(blockIdx.x) * RUN; first < leaves; first += 2 * thread_count()) {
        const u64 index = first + 2 * threadIdx.x;
        bool has_second = false;
        Pair mine = {{end, end}};
        if (index < leaves) mine = pair_at(view, index, has_second);
        if (!has_second) mine.second = extent_or_none(index + 1);
        if (threadIdx.x == 0) run_begin = first == 0 ? 0 : mine.first.begin;
        if (threadIdx.x == THREADS - 1) next_leaf = extent_or_none(first + RUN);
        name_blocks(mine.first), name_blocks(mine.second);
        __syncthreads();

        // Up to 63 leaves of the next run may start in this run's last word.
        const u64 first_word = (run_begin + 63) / 64, end_word = (next_leaf.begin + 63) / 64;
        Extent later = {};
        if (threadIdx.x == 0) later = next_leaf;
        if (threadIdx.x < 64 && next_leaf.end < 64 * end_word)
            later = extent_or_none(first + RUN + threadIdx.x);
        __syncthreads();

        for (u64 word = first_word; word < end_word; word += WINDOW_WORDS) {
            const u32 words = min(end_word - word, u64(WINDOW_WORDS));
            for (u32 i = threadIdx.x; i < words; i += THREADS) window[i] = 0;
            __syncthreads();
            const auto mark = [&](const Extent& leaf) {
                const u64 bit = leaf.begin - 64 * word;
                if (leaf.begin < leaf.end && (leaf.begin & bits_below(log2_width)) != 0 &&
                    bit < 64 * words) {
                    atomicOr(reinterpret_cast<u32*>(window) + bit / 32, 1u << bit % 32);
                }
            };
            mark(mine.first), mark(mine.second), mark(later);
            __syncthreads();
            for (u32 i = threadIdx.x; i < words; i += THREADS) jump_map[word + i] = window[i];
        }
    }
}
