// Hiding the points that coincide with an earlier one, as mod.rs says. A thread owns a point.

// Both zeros have the same, and a NaN equals itself.
inline __device__ Array<Word, 3> bits_of(const Points& points, u32 row) {
    const Vector3 at = point_at(points, row);
    return {word_of(at.x + 0), word_of(at.y + 0), word_of(at.z + 0)};
}

KERNEL claim_places(Points points, ItemTable table, u32* slots) {
    if (thread_index() >= points.rows) return;
    const u32 row = thread_index(), member = member_holding(points.members, row),
              first = first_row(points.members, member), len = rows_in(points.members, member);
    const auto own = bits_of(points, row);
    const u64 key = scrambled(scrambled(scrambled(member) ^ own[0]) ^ own[1]) ^ own[2];
    slots[row] = claim(table, key, row, [&](u32 other) {
        const auto theirs = bits_of(points, other);
        return other - first < len && theirs[0] == own[0] && theirs[1] == own[1] &&
               theirs[2] == own[2];
    });
}

// From each row's slot.
KERNEL find_firsts(u32 len, ItemTable table, u32* firsts) {
    const u64 row = thread_index();
    if (row < len) firsts[row] = owner_of(table.slots[firsts[row]]);
}

// The first threads of a member also own its nodes.
KERNEL hide_copies(Points points, DeviceTree tree, const u32* firsts) {
    if (thread_index() >= points.rows) return;
    const u32 place = thread_index(), member = member_holding(points.members, place),
              first = first_row(points.members, member), len = rows_in(points.members, member);
    const auto is_copy = [&](u32 index) {
        return index < len && firsts[first + index] != first + index;
    };
    const Real far = infinity(), nowhere = nanf("");
    Packed& point = tree.packed[place];
    if (is_copy(point.index)) point.position = {nowhere, nowhere, nowhere};

    if (place - first + 1 >= leaves_in(points.members, member)) return;
    for (u32 side = 0; side < 2; ++side) {
        Child& child = tree.nodes[first_slot(points.members, member) + place - first][side];
        const bool is_one_place = child.min[0] == child.max[0] && child.min[1] == child.max[1] &&
                                  child.min[2] == child.max[2];
        if (is_one_place && is_copy(child.least_index))
            child = {{far, far, far}, child.link, {-far, -far, -far}, NO_INDEX};
    }
}

KERNEL fill_copies(u32 len, const u32* firsts, f32* rows, u32 width) {
    const u64 row = thread_index();
    if (row >= len || firsts[row] == row) return;
    for (u32 i = 0; i < width; ++i) rows[row * width + i] = rows[u64(firsts[row]) * width + i];
}
