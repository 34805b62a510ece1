// The neighbours of one side's rows, straight from the two batches of grids.
//
// A block owns one or more runs of 32 rows, and a lane one row of each. A warp finds the voxels of
// a run, and then all share its taps, so that a small grid does not wait for one long chain of
// loads.

// So many taps are looked up before any is used, so that their loads overlap.
constexpr u32 BATCH = 3;

// Divides by `stride`. False if that leaves a rest.
inline __device__ bool divide_exactly(i64& number, u32 stride) {
    const bool is_power = (stride & (stride - 1)) == 0;
    const i64 quotient = is_power ? number >> (__ffs(stride) - 1) : number / stride;
    const bool is_exact = quotient * stride == number;
    number = quotient;
    return is_exact;
}

// What the taps of one voxel start from. A target meets the source `stride * target + step -
// padding`, and a source meets the target that solves this.
struct Window {
    const Search& search;
    NearbyLeaves other;
    i64 corner[3];

    __device__ Window(const Search& search, VoxelOfBatch own)
        : search(search), other{Tree(search.other, own.member)} {
#pragma unroll
        for (u32 axis = 0; axis < 3; ++axis) {
            const i64 voxel = own.voxel[axis], padding = search.padding[axis];
            corner[axis] =
                search.is_from_source ? voxel + padding : voxel * search.stride[axis] - padding;
        }
    }

    // The leaf of the voxel at a tap, or null, and that voxel's offset in it.
    __device__ const Leaf* leaf_at(uint3 step, u32& offset) {
        longlong3 at = {corner[0] + step.x, corner[1] + step.y, corner[2] + step.z};
        bool exists = true;
        if (search.is_from_source) {
            at = {corner[0] - step.x, corner[1] - step.y, corner[2] - step.z};
            exists = divide_exactly(at.x, search.stride[0]) &
                     divide_exactly(at.y, search.stride[1]) &
                     divide_exactly(at.z, search.stride[2]);
        }
        const Coord voxel = narrow(at), leaf = voxel >> LEAF_LOG2;
        offset = slot_of(voxel, LEAF_LOG2);
        return child_of(exists && fits(at.x, at.y, at.z) ? other.lower_of(leaf) : nullptr, leaf);
    }
};

// As `Tree::row_in`, with no branch between its loads.
inline __device__ i32 row_or_none(const Leaf* leaf, u32 offset, u32 row_before_member) {
    const u32 x = offset / 64;
    const u64 plane = leaf ? __ldg(&leaf->mask.planes[x]) : 0;
    const ulonglong2 counts =
        leaf ? __ldg(reinterpret_cast<const ulonglong2*>(&leaf->first_index)) : ulonglong2{};
    const u32 before = x == 0 ? 0 : counts.y >> (x - 1) * PREFIX_BITS & bits_below(PREFIX_BITS);
    const u64 through = plane << (63 - offset % 64);
    return i64(through) < 0 ? row_before_member + u32(counts.x) + before + __popcll(through) - 2
                            : NO_NEIGHBOR;
}

// What a block knows of up to 32 taps.
struct Findings {
    uint3 steps[WARP];
    // By row and tap. The spare column keeps both ways of reading it free of bank conflicts.
    i32 neighbors[WARP][WARP + 1];
    u32 masks[WARP];
};

__device__ void look_up(Window& window, u32 taps, Findings& found) {
    const u32 row_before_member = window.other.tree.member->before.voxels;
    u32 mask = 0;
    for (u32 first = BATCH * warp_index(); first < taps; first += BATCH * FINDING_WARPS) {
        const Leaf* leaves[BATCH];
        u32 offsets[BATCH];
#pragma unroll
        for (u32 i = 0; i < BATCH; ++i)
            leaves[i] = window.leaf_at(found.steps[min(first + i, taps - 1)], offsets[i]);
        i32 rows[BATCH];
#pragma unroll
        for (u32 i = 0; i < BATCH; ++i)
            rows[i] = row_or_none(leaves[i], offsets[i], row_before_member);
#pragma unroll
        for (u32 i = 0; i < BATCH; ++i) {
            if (first + i >= taps) break;
            found.neighbors[lane_index()][first + i] = rows[i];
            mask |= u32(rows[i] != NO_NEIGHBOR) << (first + i);
        }
    }
    atomicOr(found.masks + lane_index(), mask);
}

// For rows that keep their order.
__device__ void write_by_tap(const Plan& plan, u32 run, u32 word, u32 taps, const Findings& found) {
    const u32 place = run * WARP + lane_index(), mask = found.masks[lane_index()];
    for (u32 tap = warp_index(); tap < taps; tap += FINDING_WARPS) {
        plan.neighbors[u64(32 * word + tap) * plan.places + place] =
            mask >> tap & 1 ? found.neighbors[lane_index()][tap] : NO_NEIGHBOR;
    }
    const u32 any = warp_or(mask);
    if (threadIdx.x == 0) plan.tap_masks[mask_index(plan, word, place)] = any;
}

// For rows that are to be sorted, each of which is then read as one run.
__device__ void write_by_row(const Plan& plan, const Unsorted& unsorted, u32 live_rows, u32 run,
                             u32 word, u32 taps, const Findings& found) {
    const u32 first_row = run * WARP, rows = min(WARP, live_rows - min(first_row, live_rows));
    for (u32 row = warp_index(); row < rows && lane_index() < taps; row += FINDING_WARPS) {
        unsorted.neighbors[u64(first_row + row) * plan.taps + 32 * word + lane_index()] =
            found.neighbors[row][lane_index()];
    }
    if (warp_index() > 0 || rows == 0) return;
    if (lane_index() < rows)
        unsorted.tap_masks[u64(word) * plan.rows + first_row + lane_index()] =
            found.masks[lane_index()];
    if (run % (live_rows / (WARP * SAMPLED_RUNS) + 1) > 0) return;
    u32 count = 0;
    for (u32 row = 0; row < rows; ++row) count += found.masks[row] >> lane_index() & 1;
    if (count > 0) atomicAdd(unsorted.tap_counts + 32 * word + lane_index(), count);
    if (lane_index() == 0 && word == 0) atomicAdd(unsorted.tap_counts + plan.taps, rows);
}

KERNEL __launch_bounds__(FINDING_WARPS* WARP)
    find_neighbors(__grid_constant__ const Search search, __grid_constant__ const Plan plan,
                   __grid_constant__ const Unsorted unsorted) {
    static_assert(MASK_ROWS == WARP);
    __shared__ VoxelOfBatch voxels[FINDING_WARPS][WARP];
    __shared__ Findings found;
    const u32 first_run = blockIdx.x * search.runs_of_block;
    const u32 runs = min(search.runs_of_block, plan.places / WARP - first_run);
    const u32 live_rows = plan.live_rows ? counts_through(search.own).voxels : plan.rows;
    if (plan.live_rows && thread_index() == 0) *plan.live_rows = live_rows;
    if (const u32 row = first_run * WARP + threadIdx.x; warp_index() < runs && row < live_rows)
        voxels[warp_index()][lane_index()] = voxel_of_batch(search.own, row);

    for (u32 word = 0; 32 * word < plan.taps; ++word) {
        const u32 taps = min(32, plan.taps - 32 * word);
        if (warp_index() == 1) found.steps[lane_index()] = tap_at(search, 32 * word + lane_index());
        for (u32 run = first_run; run < first_run + runs; ++run) {
            // The last findings may still be being read.
            if (word > 0 || run > first_run) __syncthreads();
            if (warp_index() == 1) found.masks[lane_index()] = 0;
            __syncthreads();
            if (run * WARP + lane_index() < live_rows) {
                Window window(search, voxels[run - first_run][lane_index()]);
                look_up(window, taps, found);
            }
            __syncthreads();
            unsorted.neighbors ? write_by_row(plan, unsorted, live_rows, run, word, taps, found)
                               : write_by_tap(plan, run, word, taps, found);
        }
    }
}
