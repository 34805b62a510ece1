// Places many drafts: sort them into NanoVDB's order, with the empty ones last, and sum their
// sizes.
//
// A thread owns one draft, and one that was never marked counts as empty. The three kinds of size
// stand in one array, so that one scan serves all.

constexpr u32 SLOT_BITS = 3 * UPPER_LOG2;
static_assert(3 * TILE_FIELD_BITS - 1 + SLOT_BITS == 64 + SPILLED_BITS);

KERNEL low_keys(Table table, u32 drafts, u64* keys, u32* ids) {
    const u32 id = thread_index();
    if (id >= drafts) return;
    keys[id] = table.summaries[id].tile << SLOT_BITS | table.summaries[id].slot;
    ids[id] = id;
}

KERNEL high_keys(Table table, u32 drafts, const u32* ids, u64* keys) {
    const u32 at = thread_index();
    if (at >= drafts) return;
    const Summary& summary = table.summaries[ids[at]];
    const u64 member = summary.leaves > 0 ? summary.member : table.members;
    keys[at] = member << SPILLED_BITS | summary.tile >> (64 - SLOT_BITS);
}

// Each upper node counts at its last draft, so that a draft's own is not among those before it.
KERNEL list_sizes(Table table, u32 drafts, const u32* ids, u64* sizes) {
    const u32 at = thread_index();
    if (at >= drafts) return;
    const Summary& summary = table.summaries[ids[at]];
    const Summary& next = table.summaries[ids[min(at + 1, drafts - 1)]];
    sizes[at] = summary.voxels;
    sizes[drafts + at] = summary.leaves;
    sizes[2 * drafts + at] = next.tile != summary.tile;
}

// `keys` are the high ones, sorted.
KERNEL place(Table table, u32 drafts, const u32* ids, const u64* keys, const u64* sums,
             Counts* placements) {
    const u32 at = thread_index();
    if (at >= drafts) return;
    const Summary& summary = table.summaries[ids[at]];
    if (summary.leaves == 0) return;
    const auto past_member_before = [&](u32 other) {
        return (keys[other - 1] >> SPILLED_BITS) + 1;
    };
    const u32 first = last_start_at_or_before(u64(summary.member), at + 1, past_member_before);
    const auto before = [&](u32 kind) {
        return sums[kind * drafts + at] - sums[kind * drafts + first];
    };
    placements[ids[at]] = {before(0), before(1), at - first, u32(before(2))};
}
