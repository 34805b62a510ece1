// What the phases of a pass that gather leaves share.
//
// A block owns a slice of a draft, and a thread one of its leaves at a time. The operator defines:
//
//   struct Gather {
//       static constexpr u32 BLOCKS;                    // to fit a multiprocessor at once
//       Gather(const DeviceStep&, u32 member, Coord lower);   // called by the whole block
//       Mask operator()(Coord leaf) const;              // any leaf of that lower node
//   };
//
// One whose threads work together overloads `gathered` instead of having that operator.

// Called by the whole block. Its threads below `count` have a leaf each, in the order of the slots.
template <class Alone>
__device__ Mask gathered(const Alone& gather, Coord leaf, u32 count) {
    return threadIdx.x < count ? gather(leaf) : Mask{};
}

// Drafts are cut into 2^log2 slices each, as far as that takes to keep the GPU busy.
__device__ u32 slices_log2(u32 drafts, u32 enough_blocks) {
    return 31 - __clz(min(max(enough_blocks / max(drafts, 1), 1), MOST_SLICES));
}

struct Slice {
    u32 draft, number, first_word, end_word;

    __device__ Slice(u32 index, u32 log2)
        : draft(index >> log2),
          number(index - (draft << log2)),
          first_word(number * CHILD_WORDS >> log2),
          end_word(first_word + (CHILD_WORDS >> log2)) {}

    __device__ bool is_empty(const Children& children) const {
        return children.before_word(first_word) == children.before_word(end_word);
    }

    // Calls `visit(exists, rank, at, mask)` with the whole block, until each child of the slice has
    // been some thread's.
    template <class Visit>
    __device__ void for_each(const DeviceStep& step, const Gather& gather, Coord lower,
                             const Children& children, Visit visit) const {
        const u32 end = children.before_word(end_word);
        for (u32 first = children.before_word(first_word); first < end; first += blockDim.x) {
            const u32 rank = first + threadIdx.x;
            const Coord at =
                rank < end ? child_at(lower, children.slot_of_rank(rank), LOWER_LOG2) : Coord{};
            Mask mask = gathered(gather, at, end - first);
            if (step.has_bounds) keep_within(step.bounds, at, mask);
            visit(rank < end, rank, at, mask);
        }
    }
};

__device__ void include_atomically(IndexBox& box, const IndexBox& other) {
#pragma unroll
    for (u32 axis = 0; axis < 3; ++axis) {
        atomicMin(&box.min[axis], other.min[axis]);
        atomicMax(&box.max[axis], other.max[axis]);
    }
}
