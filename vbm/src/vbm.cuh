// Decoding a row through the VoxelBlockManager. `cuscratch_vbm::source` lists what is public.

namespace vbm::detail {

inline __device__ Directory directory_of(const BlockView& view) {
    return {view.grid_bytes, reinterpret_cast<const Member*>(view.members), view.leaf_sizes,
            view.member_count};
}

// A batch of fixed capacity ends before its blocks do.
inline __device__ u64 end_of_rows(const BlockView& view) {
    return view.is_fixed ? counts_through(directory_of(view)).voxels : view.end_row;
}

// One member's rows, and the position of the first, where a block has 2^L positions.
struct Share {
    u64 first_row, end_row, first_position;

    __device__ Share(const BlockView& view, u32 index) {
        const Member& member = directory_of(view).members[index];
        const auto cut = [&](u64 row) { return min(max(row, view.first_row), view.end_row); };
        first_row = cut(member.before.voxels);
        end_row = cut(member.before.voxels + member.census.counts.voxels);
        first_position = ((first_row - view.first_row >> view.log2_width) + index)
                         << view.log2_width;
    }

    // A row outside the share gets the position of its nearer end.
    __device__ u64 position_of(u64 row) const {
        return first_position + (min(max(row, first_row), end_row) - first_row);
    }
};

// The offset of the voxel that has `rank` others before it in its leaf.
inline __device__ u32 offset_of_rank(const Leaf& leaf, u32 rank) {
    const u64 prefixes = leaf.prefixes;
    u32 x = 0, before = 0;
#pragma unroll
    for (u32 step = 4; step > 0; step /= 2) {
        const u32 prefix = prefixes >> (x + step - 1) * PREFIX_BITS & bits_below(PREFIX_BITS);
        if (prefix <= rank) x += step, before = prefix;
    }
    return 64 * x + nth_set_bit(leaf.mask.planes[x], rank - before);
}

struct Decoded {
    Tree tree;
    const Leaf* leaf;
    u32 member, offset;
};

inline __device__ Decoded decode(const BlockView& view, u64 row) {
    const Directory batch = directory_of(view);
    const u32 member = last_start_at_or_before(
        row, batch.len, [&](u32 i) { return batch.members[i].before.voxels; });
    const u64 position = Share(view, member).position_of(row), block = position >> view.log2_width;
    u32 index =
        view.first_leaf_ids[block] + __popcll(view.jump_map[position / 64] << (63 - position % 64));
    for (u64 word = block << (view.log2_width - 6); word < position / 64; ++word) {
        index += __popcll(view.jump_map[word]);
    }
    const Tree tree(batch, member);
    const Leaf* leaf = tree.leaves() + index;
    return {tree, leaf, member, offset_of_rank(*leaf, row - tree.first_row(*leaf))};
}

inline __device__ u32 leaf_index(const Decoded& voxel) {
    return voxel.tree.member->before.leaves + (voxel.leaf - voxel.tree.leaves());
}

inline __device__ Coord ijk(const Decoded& voxel) {
    return child_at(voxel.leaf->min >> LEAF_LOG2, voxel.offset, LEAF_LOG2);
}

// It counts in leaves, so that a step past the range of coordinates finds nothing.
inline __device__ i64 neighbor(const Decoded& voxel, Coord step) {
    const Coord local = child_at({}, voxel.offset, LEAF_LOG2) + step, away = local >> LEAF_LOG2;
    const Leaf* leaf =
        away == Coord{} ? voxel.leaf : voxel.tree.find_leaf((voxel.leaf->min >> LEAF_LOG2) + away);
    const u32 offset = slot_of(local, LEAF_LOG2);
    if (!leaf || !is_active(*leaf, offset)) return -1;
    return voxel.tree.first_row(*leaf) + rank_in_leaf(*leaf, offset);
}

}  // namespace vbm::detail

namespace vbm {

inline __device__ u64 first_row(const BlockView& view) { return view.first_row; }
inline __device__ u64 end_row(const BlockView& view) { return detail::end_of_rows(view); }

class Voxel {
public:
    explicit __device__ Voxel(detail::Decoded decoded) : decoded(decoded) {}

    __device__ u32 member() const { return decoded.member; }
    __device__ u32 leaf() const { return detail::leaf_index(decoded); }
    __device__ u32 offset() const { return decoded.offset; }
    __device__ Array<i32, 3> ijk() const { return detail::ijk(decoded); }

    __device__ i64 neighbor(i32 dx, i32 dy, i32 dz) const {
        return detail::neighbor(decoded, {dx, dy, dz});
    }

private:
    detail::Decoded decoded;
};

inline __device__ Voxel decode(const BlockView& view, u64 row) {
    return Voxel(detail::decode(view, row));
}

}  // namespace vbm
