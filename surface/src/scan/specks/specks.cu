// Clearing specks and bubbles: the twin of mod.rs.

KERNEL mark_specks(DeviceField field, Directory cells, const u8* traits, u8* marks) {
    const Surroundings near(field);
    near.for_each_around([&](i64 row, Coord place, Around around) {
        const bool is_inside = around.inside >> 13 & 1;
        const u32 alike = is_inside ? around.inside : around.outside;
        if (alike & (1 << 4 | 1 << 22) && alike & (1 << 10 | 1 << 16) &&
            alike & (1 << 12 | 1 << 14))
            return;
        Coord places[LARGEST] = {place};
        i64 rows[LARGEST] = {row};
        u32 len = 1;
        for (u32 step = 0; step < 6 * len; ++step) {
            const Coord next = beside(places[step / 6], step % 6);
            const i64 other = near.row_at(next);
            bool is_new = other >= 0 && (field.values[other] < 0) == is_inside;
            for (u32 i = 0; i < len; ++i) is_new &= rows[i] != other;
            if (is_new && len == LARGEST) return;
            if (is_new) places[len] = next, rows[len++] = other;
        }
        const Tree tree(cells, near.own.member);
        const Coord leaf = near.own.leaf->min >> LEAF_LOG2;
        bool is_rough = false;
        for (u32 i = 0; i < len; ++i)
            is_rough |=
                !(traits[tree.find_row(child_at(leaf, 0, LEAF_LOG2) + places[i])] & BY_SHEET);
        for (u32 i = 0; i < len && is_rough; ++i) marks[rows[i]] = 1;
    });
}

KERNEL turn_marked(const u8* marks, u64 len, f32* distances) {
    if (thread_index() < len && marks[thread_index()]) turn(distances[thread_index()]);
}
