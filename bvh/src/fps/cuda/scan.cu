// Kernels that visit every point. A thread owns a point.

// Raises `highest` to the best rank among the lanes that share it. A rank is never negative here.
__device__ void offer(u64* highest, u64 rank) {
    const u32 peers = __match_any_sync(__activemask(), u64(highest));
    if (peers == ALL_LANES) {
        rank = warp_max(rank);
        if (lane_index() > 0) return;
    }
    if (rank > load_shared_by_blocks(highest)) atomicMax(highest, rank);
}

// Each start is the index of a rank, which must be zero at first.
KERNEL find_starts(DeviceJob job, DeviceTree tree, u64* starts) {
    const u32 row = thread_index();
    if (row >= job.points.rows) return;
    const u32 member = member_holding(job.points.members, row);
    const f32 distance = squared_distance(point_at(job.points, row), box_of(tree, member).centre());
    offer(starts + member,
          u64(~__float_as_uint(distance)) << 32 | ~(row - first_row(job.points.members, member)));
}

// Adds the anchor with this number, and finds the rank of the next. `ranks` must be zero at first.
KERNEL add_by_scan(DeviceJob job, const u64* starts, u32 number, f32* distances, u64* ranks,
                   i64* indices) {
    const u32 row = thread_index();
    if (row >= job.points.rows) return;
    const u32 member = member_holding(job.points.members, row);
    if (number >= rows_in(job.anchors, member)) return;
    const u32 anchor = first_row(job.anchors, member) + number;
    const u32 index = row - first_row(job.points.members, member);
    const u32 pick = number == 0 ? start_of(job, starts, member) : ~u32(ranks[anchor - 1]);

    f32 distance = squared_distance(point_at(job.points, row), point_in(job, member, pick));
    distance = index == pick ? PICKED : fminf(distance, number == 0 ? infinity() : distances[row]);
    distances[row] = distance;
    if (index == pick) indices[anchor] = index;
    offer(ranks + anchor, max(rank_of(distance, index), i64(0)));
}
