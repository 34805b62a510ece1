// Reading a pass's input, whether it is trees or the loose leaves of the pass before.

// A LowerNode or a Draft, by the kind of input. Null where there is none.
using Node = const void*;

inline __device__ Voxels input_at(const DeviceStep& step, u32 index) {
    if (index == 0) return step.input;
    if (index == 1) return step.second_input;
    return step.more_inputs[index - 2];
}

inline __device__ Node find_node(const Voxels& input, u32 member, Coord lower) {
    if (input.trees.bytes) return Tree(input.trees, member).find_lower(lower);
    return find_draft(input.table, key_of(member, lower));
}

// Returns `use(find)`, where `find(node, at)` is the leaf `at`, which must lie in `node`, or null.
// Telling the kinds of input apart just once lets the loads of many finds overlap.
template <class Use>
__device__ auto with_child_finder(const Voxels& input, Use use) {
    if (input.trees.bytes) {
        return use(
            [](Node node, Coord at) { return child_of(static_cast<const LowerNode*>(node), at); });
    }
    return use([&](Node node, Coord at) {
        const Draft* draft = static_cast<const Draft*>(node);
        const i64 index = draft ? loose_leaf_index(*draft, slot_of(at, LOWER_LOG2)) : -1;
        return index < 0 ? nullptr : input.leaves + index;
    });
}

inline __device__ const Leaf* find_child(const Voxels& input, Node node, Coord at) {
    return with_child_finder(input, [&](auto find) { return find(node, at); });
}

// Reading this for a missing leaf, instead of branching, also lets loads overlap.
__device__ const Mask NO_VOXELS = {};

inline __device__ const Mask& stored_mask(const Leaf* leaf) {
    return leaf ? leaf->mask : NO_VOXELS;
}
inline __device__ Mask mask_of(const Leaf* leaf) { return load_mask(stored_mask(leaf)); }

// Calls `visit(at, leaf)` for each leaf in the box `leaves`. It tries each lower node of the box,
// or each that the input has, whichever are fewer, so that a huge stride costs no huge search.
template <class Visit>
__device__ void for_each_leaf_in(const Voxels& input, u32 member, const IndexBox& leaves,
                                 Visit visit) {
    const Coord first = leaves.min >> LOWER_LOG2, last = leaves.max >> LOWER_LOG2;
    const u32 ys = last[1] - first[1] + 1, zs = last[2] - first[2] + 1;
    const u32 stored = input.trees.bytes ? Tree(input.trees, member).counts().lowers
                                         : input.table.progress->drafts;
    const u64 columns = u64(last[0] - first[0] + 1) * ys;
    const bool search = columns <= stored && columns * zs <= stored;

    for (u32 i = 0; i < (search ? columns * zs : stored); ++i) {
        Node node;
        Coord lower;
        if (search) {
            lower = first + Coord{i32(i / zs / ys), i32(i / zs % ys), i32(i % zs)};
            node = find_node(input, member, lower);
        } else if (input.trees.bytes) {
            const LowerNode* found = Tree(input.trees, member).lowers() + i;
            lower = found->bounds.min >> (LEAF_LOG2 + LOWER_LOG2);
            node = found;
        } else {
            lower = input.table.keys[i].at;
            node = member_of(input.table.keys[i]) == member ? input.table.drafts + i : nullptr;
        }
        if (!node) continue;

        const Coord low = lower << LOWER_LOG2;
        const auto from = [&](u32 axis) { return max(leaves.min[axis], low[axis]); };
        const auto to = [&](u32 axis) { return min(leaves.max[axis], low[axis] + 15); };
        for (i32 x = from(0); x <= to(0); ++x) {
            for (i32 y = from(1); y <= to(1); ++y) {
                for (i32 z = from(2); z <= to(2); ++z) {
                    if (const Leaf* leaf = find_child(input, node, {x, y, z}))
                        visit({x, y, z}, *leaf);
                }
            }
        }
    }
}
