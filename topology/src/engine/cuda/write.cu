// The last phase of a pass: gather every leaf again, and keep it loose or write it into its tree.

// A loose leaf is in no tree and has no index yet, so its `first_index` holds its member instead.
__device__ void store_leaf(Leaf* leaf, Coord at, const Mask& mask, u64 first_index) {
    const IndexBox bounds = bounds_of(mask, at << LEAF_LOG2);
    u32 extent_and_flags = u32(HAS_BOUNDS) << 24;
#pragma unroll
    for (u32 axis = 0; axis < 3; ++axis) {
        extent_and_flags |= u32(bounds.max[axis] - bounds.min[axis]) << 8 * axis;
    }
    u64 prefixes = 0;
#pragma unroll
    for (u32 x = 0, before = 0; x < 7; ++x) {
        before += __popcll(mask.planes[x]);
        prefixes |= u64(before) << x * PREFIX_BITS;
    }

    *reinterpret_cast<int4*>(leaf) = {bounds.min[0], bounds.min[1], bounds.min[2],
                                      i32(extent_and_flags)};
    ulonglong2* pairs = reinterpret_cast<ulonglong2*>(&leaf->mask);
#pragma unroll
    for (u32 pair = 0; pair < 4; ++pair)
        pairs[pair] = {mask.planes[2 * pair], mask.planes[2 * pair + 1]};
    pairs[4] = {first_index, prefixes};
}

// The leaves must have been allotted.
KERNEL __launch_bounds__(PASS_THREADS, Gather::BLOCKS)
    keep(__grid_constant__ const Table table, __grid_constant__ const DeviceStep step,
         u32 enough_blocks, Leaf* leaves) {
    __shared__ Children children;
    const Slice slice(blockIdx.x, slices_log2(marked_drafts(table), enough_blocks));
    if (slice.draft >= marked_drafts(table)) return;
    const Key key = table.keys[slice.draft];
    if (warp_index() == 0) children.load(table.drafts[slice.draft]);
    leaves += table.drafts[slice.draft].first_leaf;
    const Gather gather(step, member_of(key), key.at);
    __syncthreads();
    slice.for_each(step, gather, key.at, children,
                   [&](bool exists, u32 rank, Coord at, const Mask& mask) {
                       if (exists) store_leaf(leaves + rank, at, mask, member_of(key));
                   });
}

// Adds to `before` what precedes a draft in its grid, by comparing it with every other draft. For a
// few thousand that is faster than launching a sort.
__device__ void place_by_comparing(const Table& table, u32 drafts, const Summary& mine,
                                   Counts& before) {
    u64 voxels = 0;
    u32 leaves = 0, lowers = 0, uppers = 0;
    for (u32 id = threadIdx.x; id < drafts; id += blockDim.x) {
        const uint4* pieces = reinterpret_cast<const uint4*>(table.summaries + id);
        const uint4 copy[2] = {__ldg(pieces), __ldg(pieces + 1)};
        const Summary& other = reinterpret_cast<const Summary&>(copy);
        if (other.member != mine.member || other.leaves == 0) continue;
        if (other.tile < mine.tile) uppers += other.opens_upper;
        if (other.tile < mine.tile || (other.tile == mine.tile && other.slot < mine.slot)) {
            voxels += other.voxels;
            leaves += other.leaves;
            lowers += 1;
        }
    }
    lowers = warp_sum(lowers);
    if (lowers == 0) return;
    voxels = warp_sum(voxels), leaves = warp_sum(leaves), uppers = warp_sum(uppers);
    if (lane_index() == 0) {
        atomicAdd(&before.voxels, voxels);
        atomicAdd(&before.leaves, u64(leaves));
        atomicAdd(&before.lowers, lowers);
        atomicAdd(&before.uppers, uppers);
    }
}

// Enters a lower node in its upper node, and that in the root if this draft opens it.
__device__ void link_lower(u8* grid, UpperNode* upper, u32 upper_index, const LowerNode* lower,
                           const Summary& summary, const IndexBox& bounds) {
    upper->table[summary.slot] = reinterpret_cast<const u8*>(lower) - reinterpret_cast<u8*>(upper);
    atomicOr(&upper->children[summary.slot / 64], 1ull << summary.slot % 64);
    include_atomically(upper->bounds, bounds);
    if (summary.opens_upper) {
        const i64 from_root = reinterpret_cast<u8*>(upper) - (grid + ROOT_OFFSET);
        reinterpret_cast<RootTile*>(grid + sizeof(Header))[upper_index] = {
            summary.tile ^ TILE_SIGN_BITS, from_root};
    }
}

// The slice's share of the lower node's masks and table.
__device__ void write_lower(LowerNode* lower, const Slice& slice, const Children& children,
                            const Leaf* first_leaf) {
    if (const u32 word = slice.first_word + threadIdx.x; word < slice.end_word) {
        lower->active_tiles[word] = 0;
        lower->children[word] = children.words[word];
    }
    const i64 to_leaves = reinterpret_cast<const u8*>(first_leaf) - reinterpret_cast<u8*>(lower);
    for (u32 slot = 64 * slice.first_word + 2 * threadIdx.x; slot < 64 * slice.end_word;
         slot += 2 * blockDim.x) {
        const u64 word = children.words[slot / 64];
        const u32 rank = children.ranks[slot / 64] + __popcll(word & bits_below(slot % 64));
        const u32 even = word >> slot % 64 & 1, odd = word >> slot % 64 & 2;
        reinterpret_cast<longlong2*>(&lower->table)[slot / 2] = {
            even ? to_leaves + i64(rank * sizeof(Leaf)) : 0,
            odd ? to_leaves + i64((rank + even) * sizeof(Leaf)) : 0};
    }
}

// `enough_blocks` must be as in counting. `placements` may be null.
KERNEL __launch_bounds__(PASS_THREADS, Gather::BLOCKS)
    write(__grid_constant__ const Table table, __grid_constant__ const DeviceStep step,
          u32 enough_blocks, const Preamble* preambles, const Counts* placements, u8* batch,
          u16* leaf_sizes) {
    __shared__ Children children;
    __shared__ Counts before;
    const u32 drafts = marked_drafts(table);
    const Slice slice(blockIdx.x, slices_log2(drafts, enough_blocks));
    if (slice.draft >= drafts) return;
    const Summary summary = table.summaries[slice.draft];
    const Key key = table.keys[slice.draft];
    const Draft& draft = table.drafts[slice.draft];
    if (warp_index() == 1) children.load(draft);
    const u32 earlier_slices =
        warp_sum(lane_index() < slice.number ? draft.slice_voxels[lane_index()] : 0);
    if (summary.leaves == 0) return;
    if (threadIdx.x == 0) before = placements ? placements[slice.draft] : Counts{};
    const Member& member = preambles[summary.member].member;
    const Counts counts = member.census.counts;
    u8* grid = batch + member.offset;
    __syncthreads();
    if (!placements) place_by_comparing(table, drafts, summary, before);
    const Gather gather(step, summary.member, key.at);
    __syncthreads();

    LowerNode* lower = reinterpret_cast<LowerNode*>(grid + lowers_offset(counts)) + before.lowers;
    Leaf* leaves = reinterpret_cast<Leaf*>(grid + leaves_offset(counts)) + before.leaves;
    if (slice.number == 0 && threadIdx.x == blockDim.x / 2) {
        UpperNode* uppers = reinterpret_cast<UpperNode*>(grid + uppers_offset(counts));
        lower->bounds = box_of(draft.extent), lower->flags = HAS_BOUNDS, lower->statistics = {};
        link_lower(grid, uppers + before.uppers, before.uppers, lower, summary,
                   box_of(draft.extent));
    }
    write_lower(lower, slice, children, leaves);

    leaf_sizes += member.before.leaves + before.leaves;
    u64 first_index = 1 + before.voxels + earlier_slices;
    slice.for_each(step, gather, key.at, children,
                   [&](bool exists, u32 rank, Coord at, const Mask& mask) {
                       const PrefixSum<u32> voxels = block_prefix_sum(count_voxels(mask));
                       if (exists) {
                           store_leaf(leaves + rank, at, mask, first_index + voxels.before);
                           leaf_sizes[rank] = count_voxels(mask);
                       }
                       first_index += voxels.total;
                   });
}
