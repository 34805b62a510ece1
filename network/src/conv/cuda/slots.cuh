// How the pairs of all taps are dealt out to partial sums, in an order that never varies.
//
// Each tap has slots in proportion to its pairs, and at least one. A tap's slots take its steps in
// turn, so that all slots of all taps pass over the rows together and meet them in the L2 cache. A
// long job is cut into segments, each with slots of its own, which evens out the end.

inline __device__ u32 first_slot(const Slots& slots, u32 tap) {
    return tap + first_row<u64>(slots.taps, tap) / slots.pairs_each;
}

// One partial sum's steps, of `step_pairs` pairs each.
struct PairSteps {
    u64 next_pair, end_pair, stride;
    u32 steps;

    __device__ PairSteps(const Slots& slots, u32 partial, u32 step_pairs) {
        const u32 slot = partial % slots.len, segment = partial / slots.len;
        const u32 tap = last_start_at_or_before(slot, slots.taps.len,
                                                [&](u32 tap) { return first_slot(slots, tap); });
        const u32 first = first_slot(slots, tap), takers = first_slot(slots, tap + 1) - first;
        const u64 start = first_row<u64>(slots.taps, tap);
        end_pair = first_row<u64>(slots.taps, tap + 1);
        const u32 all_steps = (end_pair - start + step_pairs - 1) / step_pairs;
        const u32 each = (all_steps + slots.segments - 1) / slots.segments;
        const u32 first_step = segment * each + slot - first;
        const u32 end_step = min((segment + 1) * each, all_steps);
        next_pair = start + u64(first_step) * step_pairs;
        stride = u64(takers) * step_pairs;
        steps = first_step < end_step ? (end_step - first_step + takers - 1) / takers : 0;
    }
};
