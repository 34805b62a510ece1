// Carries rows from one grid to another, leaf by leaf.
//
// One or more warps own a leaf of the target. Each finds the source's leaf once, lists where every
// voxel's row is in it, and then copies its share of the leaf's rows as one run of words.

constexpr u16 NO_ROW = 0xffff;

template <class Word>
__device__ void copy_rows(const RowFormat& format, const u16* ranks, u32 rows, u32 first_word,
                          u32 stride, const u8* from, u8* to) {
    const u32 divisor = min(format.words, u64(stride) + 1);
    const u32 row_step = stride / divisor, column_step = stride % divisor;
    u64 column = first_word % divisor;
    for (u32 row = first_word / divisor; row < rows; row += row_step, column += column_step) {
        if (column >= format.words) column -= format.words, ++row;
        if (row >= rows) break;
        const u32 phase = format.fill_words == 1 ? 0 : column % format.fill_words;
        reinterpret_cast<Word*>(to)[row * format.words + column] =
            ranks[row] == NO_ROW
                ? reinterpret_cast<const Word*>(&format.fill)[phase]
                : __ldg(reinterpret_cast<const Word*>(from) + ranks[row] * format.words + column);
    }
}

KERNEL inject(Directory from, Directory to, u32 warps_per_leaf,
              __grid_constant__ const RowFormat format, const u8* values, u8* carried) {
    __shared__ u16 lists[WARPS_PER_BLOCK][LEAF_VOXELS];
    const u64 warp = thread_index() / WARP;
    if (warp / warps_per_leaf >= counts_through(to).leaves) return;
    const auto [member, leaf] = leaf_of_batch(to, warp / warps_per_leaf);
    const Tree source_tree(from, member);
    const Leaf* source = source_tree.find_leaf(leaf->min >> LEAF_LOG2);

    u16* ranks = lists[warp_index()];
    const u32 rows = list_voxels(leaf->mask, ranks);
    for (u32 row = lane_index(); row < rows; row += WARP) {
        const u32 offset = ranks[row];
        ranks[row] = source && is_active(*source, offset) ? rank_in_leaf(*source, offset) : NO_ROW;
    }
    __syncwarp();

    const u64 row_bytes = format.words * format.word_bytes;
    if (source) values += source_tree.first_row(*source) * row_bytes;
    carried += Tree(to, member).first_row(*leaf) * row_bytes;
    const u32 first = warp % warps_per_leaf * WARP + lane_index(), stride = warps_per_leaf * WARP;
    switch (format.word_bytes) {
        case 16:
            return copy_rows<uint4>(format, ranks, rows, first, stride, values, carried);
        case 8:
            return copy_rows<u64>(format, ranks, rows, first, stride, values, carried);
        case 4:
            return copy_rows<u32>(format, ranks, rows, first, stride, values, carried);
        case 2:
            return copy_rows<u16>(format, ranks, rows, first, stride, values, carried);
        default:
            return copy_rows<u8>(format, ranks, rows, first, stride, values, carried);
    }
}
