// The phases of a pass that gather leaves: count, and then keep or write.
//
// A block owns a draft, and a thread one of its leaves at a time. The operator defines:
//
//   struct Gather {
//       static constexpr u32 WIDE_BLOCKS;               // to fit a multiprocessor at once
//       Gather(const Rule&, u32 member, Coord lower);   // called by the whole block
//       Mask operator()(Coord leaf) const;              // any leaf of that lower node
//   };

__device__ void include_atomically(IndexBox& box, const IndexBox& other) {
#pragma unroll
    for (u32 axis = 0; axis < 3; ++axis) {
        atomicMin(&box.min[axis], other.min[axis]);
        atomicMax(&box.max[axis], other.max[axis]);
    }
}

// True for just one of the drafts under each upper node. A slot holds the number of that draft.
__device__ bool opens_upper(const Table& table, u32 id, const Key& key) {
    const Key upper = {key.at >> UPPER_LOG2, key.tag};
    for (u32 slot = first_slot(table, upper);; slot = (slot + 1) & table.slot_mask) {
        const u32 state = atomicCAS(table.upper_slots + slot, EMPTY_SLOT, id + 1);
        if (state == EMPTY_SLOT) return true;
        const Key opener = table.keys[state - 1];
        if (opener.tag == upper.tag && opener.at >> UPPER_LOG2 == upper.at) return false;
    }
}

__device__ void tally(const Table& table, u32 id, u32 leaves, u32 voxels, const IndexBox& bounds) {
    const Key key = table.keys[id];
    Tally& tally = table.tallies[member_of(key)];
    atomicAdd(&tally.counts.voxels, u64(voxels));
    atomicAdd(&tally.counts.leaves, u64(leaves));
    atomicAdd(&tally.counts.lowers, 1);
#pragma unroll
    for (u32 axis = 0; axis < 3; ++axis) {
        atomicMax(&tally.from_top[axis], u32(I32_MAX) - u32(bounds.min[axis]));
        atomicMax(&tally.from_bottom[axis], u32(bounds.max[axis]) - u32(I32_MIN));
    }
    const bool opens = opens_upper(table, id, key);
    if (opens) atomicAdd(&tally.counts.uppers, 1);
    table.drafts[id].bounds = bounds;
    table.summaries[id] = {tile_order(key.at >> UPPER_LOG2),
                           member_of(key),
                           slot_of(key.at, UPPER_LOG2),
                           voxels,
                           leaves,
                           opens};
}

__device__ void count_draft(const Table& table, const Rule& rule, u32 id) {
    __shared__ Children children;
    __shared__ u32 draft_leaves, draft_voxels;
    __shared__ IndexBox draft_bounds;
    const Key key = table.keys[id];
    Draft& draft = table.drafts[id];
    if (warp_index() == 0) children.load(draft);
    if (threadIdx.x == 0) draft_leaves = 0, draft_voxels = 0, draft_bounds = empty_box();
    const Gather gather(rule, member_of(key), key.at);
    __syncthreads();

    u32 leaves = 0, voxels = 0;
    IndexBox bounds = empty_box();
    for (u32 rank = threadIdx.x; rank < children.count; rank += blockDim.x) {
        const u32 slot = children.slot_of_rank(rank);
        const Coord at = child_at(key.at, slot, LOWER_LOG2);
        const Mask mask = gather(at);
        if (const u32 found = count_voxels(mask)) {
            leaves += 1;
            voxels += found;
            include(bounds, bounds_of(mask, at << LEAF_LOG2));
        } else {
            atomicAnd(&draft.children[slot / 64], ~(1ull << slot % 64));
        }
    }

    leaves = warp_sum(leaves);
    if (leaves > 0) {
        voxels = warp_sum(voxels);
#pragma unroll
        for (u32 axis = 0; axis < 3; ++axis) {
            bounds.min[axis] = warp_min(bounds.min[axis]);
            bounds.max[axis] = warp_max(bounds.max[axis]);
        }
        if (lane_index() == 0) {
            atomicAdd(&draft_leaves, leaves);
            atomicAdd(&draft_voxels, voxels);
            include_atomically(draft_bounds, bounds);
        }
    }
    __syncthreads();
    if (threadIdx.x == 0 && draft_leaves > 0)
        tally(table, id, draft_leaves, draft_voxels, draft_bounds);
}

KERNEL __launch_bounds__(WIDE_BLOCK, Gather::WIDE_BLOCKS)
    count(__grid_constant__ const Table table, __grid_constant__ const Rule rule, u32* report) {
    const u32 drafts = usable_drafts(table);
    const u32 blocks = min(gridDim.x, max(drafts, 1));
    if (blockIdx.x >= blocks) return;
    for (u32 id = blockIdx.x; id < drafts; id += gridDim.x) {
        // The last draft's sums may still be being read.
        if (id != blockIdx.x) __syncthreads();
        count_draft(table, rule, id);
    }
    send_report(table, blocks, report);
}

__device__ void store_leaf(Leaf* leaf, Coord at, const Mask& mask, u64 first_index) {
    const IndexBox bounds = bounds_of(mask, at << LEAF_LOG2);
    u32 extent_and_flags = u32(HAS_BOUNDS) << 24;
#pragma unroll
    for (u32 axis = 0; axis < 3; ++axis) {
        extent_and_flags |= (bounds.max[axis] - bounds.min[axis]) << 8 * axis;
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

KERNEL __launch_bounds__(WIDE_BLOCK, Gather::WIDE_BLOCKS)
    keep(__grid_constant__ const Table table, __grid_constant__ const Rule rule, Leaf* leaves) {
    __shared__ Children children;
    __shared__ u64 first_leaf;
    const Key key = table.keys[blockIdx.x];
    if (warp_index() == 0) {
        children.load(table.drafts[blockIdx.x]);
        const u64 first = children.allot(table, table.drafts[blockIdx.x]);
        if (threadIdx.x == 0) first_leaf = first;
    }
    const Gather gather(rule, member_of(key), key.at);
    __syncthreads();

    for (u32 rank = threadIdx.x; rank < children.count; rank += blockDim.x) {
        const Coord at = child_at(key.at, children.slot_of_rank(rank), LOWER_LOG2);
        store_leaf(leaves + first_leaf + rank, at, gather(at), member_of(key));
    }
}

// Adds to `before` what precedes a draft in its grid, by comparing it with every other draft. For a
// few thousand that is faster than launching a sort.
__device__ void place_by_comparing(const Table& table, const Summary& mine, Counts& before) {
    u64 voxels = 0;
    u32 leaves = 0, lowers = 0, uppers = 0;
    for (u32 id = threadIdx.x; id < gridDim.x; id += blockDim.x) {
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

__device__ void write_lower(LowerNode* lower, const IndexBox& bounds, const Children& children,
                            const Leaf* first_leaf) {
    if (threadIdx.x == 0) lower->bounds = bounds, lower->flags = HAS_BOUNDS, lower->statistics = {};
    if (threadIdx.x < CHILD_WORDS) {
        lower->active_tiles[threadIdx.x] = 0;
        lower->children[threadIdx.x] = children.words[threadIdx.x];
    }
    const i64 to_leaves = reinterpret_cast<const u8*>(first_leaf) - reinterpret_cast<u8*>(lower);
    for (u32 slot = 2 * threadIdx.x; slot < 64 * CHILD_WORDS; slot += 2 * blockDim.x) {
        const u64 word = children.words[slot / 64];
        const u32 rank = children.ranks[slot / 64] + __popcll(word & bits_below(slot % 64));
        const u32 even = word >> slot % 64 & 1, odd = word >> slot % 64 & 2;
        reinterpret_cast<longlong2*>(&lower->table)[slot / 2] = {
            even ? to_leaves + i64(rank * sizeof(Leaf)) : 0,
            odd ? to_leaves + i64((rank + even) * sizeof(Leaf)) : 0};
    }
}

// `placements` may be null. There is a block for each draft.
KERNEL __launch_bounds__(WIDE_BLOCK, Gather::WIDE_BLOCKS)
    write(__grid_constant__ const Table table, __grid_constant__ const Rule rule,
          const Preamble* preambles, const Counts* placements, u8* batch, u16* leaf_sizes) {
    __shared__ Children children;
    __shared__ Counts before;
    const Summary summary = table.summaries[blockIdx.x];
    if (summary.leaves == 0) return;
    const Key key = table.keys[blockIdx.x];
    const Draft& draft = table.drafts[blockIdx.x];
    if (threadIdx.x == 0) before = placements ? placements[blockIdx.x] : Counts{};
    __syncthreads();
    if (warp_index() == 0) children.load(draft);
    if (!placements) place_by_comparing(table, summary, before);
    const Gather gather(rule, summary.member, key.at);
    const Member& member = preambles[summary.member].member;
    const Counts counts = member.census.counts;
    u8* grid = batch + member.offset;
    __syncthreads();

    UpperNode* upper = reinterpret_cast<UpperNode*>(grid + uppers_offset(counts)) + before.uppers;
    LowerNode* lower = reinterpret_cast<LowerNode*>(grid + lowers_offset(counts)) + before.lowers;
    Leaf* leaves = reinterpret_cast<Leaf*>(grid + leaves_offset(counts)) + before.leaves;
    if (threadIdx.x == blockDim.x - 1)
        link_lower(grid, upper, before.uppers, lower, summary, draft.bounds);
    write_lower(lower, draft.bounds, children, leaves);

    leaf_sizes += member.before.leaves + before.leaves;
    u64 first_index = 1 + before.voxels;
    for (u32 first = 0; first < children.count; first += blockDim.x) {
        const u32 rank = first + threadIdx.x;
        Coord at = {};
        Mask mask = {};
        if (rank < children.count) {
            at = child_at(key.at, children.slot_of_rank(rank), LOWER_LOG2);
            mask = gather(at);
        }
        const PrefixSum<u32> voxels = block_prefix_sum(count_voxels(mask));
        if (rank < children.count) {
            store_leaf(leaves + rank, at, mask, first_index + voxels.before);
            leaf_sizes[rank] = count_voxels(mask);
        }
        first_index += voxels.total;
    }
}
