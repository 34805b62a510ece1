// A detector's voxelizer. A thread owns a point, but in the last kernel one channel of a voxel.

KERNEL locate_points(__grid_constant__ const Points points, Coord* voxels) {
    const u64 point = thread_index();
    if (point >= points.len) return;
    const Real* values = reinterpret_cast<const Real*>(points.values) + point * points.channels;
    bool is_kept = !points.live || point < *points.live;
    Coord voxel;
#pragma unroll
    for (u32 axis = 0; axis < 3; ++axis) {
        const f64 cell =
            (values[points.columns[axis]] - Real(points.low[axis])) / Real(points.voxel_size[axis]);
        is_kept &= cell >= 0 && cell < points.sides[axis];
        voxel[axis] = cell;
    }
    for (u32 channel = 3; channel < points.channels; ++channel)
        is_kept &= isfinite(values[channel]);
    voxels[point] = is_kept ? voxel : Coord{NO_VOXEL, 0, 0};
}

// The cap on voxels: a table finds each voxel's first point, and a scan over those ranks the
// voxels.

inline __device__ u64 key_of(u64 member, Coord voxel) {
    return member << 54 ^ u64(voxel[0]) << 36 ^ u64(voxel[1]) << 18 ^ voxel[2];
}

KERNEL claim_voxels(Members members, u32 len, const Coord* voxels, ItemTable table, u32* slots) {
    if (thread_index() >= len) return;
    const u32 point = thread_index(), member = member_holding(members, point);
    const u32 first = first_row(members, member), rows = rows_in(members, member);
    const Coord voxel = voxels[point];
    const auto is_equal = [&](u32 other) { return other - first < rows && voxels[other] == voxel; };
    slots[point] =
        voxel[0] == NO_VOXEL ? NO_ITEM : claim(table, key_of(member, voxel), point, is_equal);
}

KERNEL flag_first_points(u32 len, ItemTable table, const u32* slots, u64* flags) {
    const u64 point = thread_index();
    if (point >= len) return;
    flags[point] = slots[point] != NO_ITEM && owner_of(table.slots[slots[point]]) == point;
}

KERNEL drop_late_voxels(Members members, u32 len, ItemTable table, const u32* slots,
                        const u64* ranks, u64 cap, Coord* voxels) {
    if (thread_index() >= len) return;
    const u32 point = thread_index(), slot = slots[point];
    if (slot == NO_ITEM) return;
    const u64 earlier_members = ranks[first_row(members, member_holding(members, point))];
    if (ranks[owner_of(table.slots[slot])] - earlier_members >= cap) voxels[point][0] = NO_VOXEL;
}

// Seats keep the least points that are offered, in ascending order, whoever comes when. Each keeps
// the lesser of its own and the newcomer, and passes the other on:
//
//   seats 3 8 _  and 5 comes:  3 stays,  5 unseats 8,  8 takes the empty seat  ->  3 5 8
//
// A point may pass by as many seats as it is known to have `lesser` points before it.
__device__ void offer(u32* seats, u32 cap, u32 point, u32 lesser) {
    // A seat's point only ever falls, so the last one turns most of a crowd away.
    if (lesser >= cap || load_shared_by_blocks(seats + cap - 1) < point) return;
    for (u32 seat = lesser; seat < cap && point != NO_ITEM; ++seat)
        point = max(point, atomicMin(seats + seat, point));
}

// It either names each point's row for the sort, or offers the point to that row's seats.
KERNEL find_rows(Directory batch, Members members, u32 len, const Coord* voxels, i64* rows,
                 u32* named, Lists seats) {
    if (thread_index() >= len) return;
    const u32 point = thread_index();
    const Coord voxel = voxels[point];
    const i64 row = rows[point] =
        voxel[0] == NO_VOXEL ? -1 : Tree(batch, member_holding(members, point)).find_row(voxel);
    if (named) {
        named[point] = row < 0 ? NO_ROW : row;
    } else if (row >= 0) {
        // Near a sensor, a warp's points may all be of one voxel. They then start at different
        // seats.
        const u32 earlier = __match_any_sync(__activemask(), u32(row)) & bits_below(lane_index());
        offer(seats.points + row * seats.cap, seats.cap, point, __popc(earlier));
    }
}

KERNEL average_points(__grid_constant__ const Points points, Lists lists, u8* means) {
    const u64 row = thread_index() / points.channels, channel = thread_index() % points.channels;
    if (row >= lists.rows) return;
    const u32* list = lists.points + (lists.starts ? lists.starts[row] : row * lists.cap);
    const u32 len =
        min(lists.cap, lists.starts ? lists.starts[row + 1] - lists.starts[row] : lists.cap);
    const Real* column = reinterpret_cast<const Real*>(points.values) + channel;
    Real sum = 0;
    u32 count = 0;
    // NVRTC 13.0 drops the remainder of a loop that is unrolled by no power of two.
#pragma unroll 4
    for (u32 at = 0; at < len; ++at) {
        const u64 point = __ldg(list + at);
        sum += point == NO_ITEM ? 0 : __ldg(column + point * points.channels);
        count += point != NO_ITEM;
    }
    reinterpret_cast<Mean*>(means)[thread_index()] = Mean(Wide(sum / max(count, 1)));
}
