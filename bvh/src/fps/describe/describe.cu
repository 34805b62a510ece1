// The fields that follow from the anchors' indices. A thread owns an anchor, or at last a point.

KERNEL list_anchors(DeviceJob job, DeviceFields fields, u64* keys, u32* order) {
    const u32 anchor = thread_index();
    if (anchor >= job.anchor_count) return;
    const u32 index = fields.indices[anchor], member = member_holding(job.anchors, anchor);
    describe_anchor(job, fields, member, anchor, index);
    keys[anchor] = index;
    order[anchor] = anchor;
}

KERNEL key_anchors(DeviceJob job, DeviceTree tree, DeviceFields fields, u64* keys,
                   const u32* order) {
    if (thread_index() >= job.anchor_count) return;
    const u32 anchor = order[thread_index()], member = member_holding(job.anchors, anchor);
    const float3 point = point_in(job, member, fields.indices[anchor]);
    keys[thread_index()] = u64(member) << MORTON_BITS |
                           morton_code(point, box_of(tree, member), job.points.dimensions);
}

KERNEL number_anchors(DeviceJob job, DeviceFields fields, const u32* order) {
    const u32 place = thread_index();
    if (place >= job.anchor_count) return;
    fields.coarse_order[place] =
        order[place] - first_row(job.anchors, member_holding(job.anchors, place));
}

KERNEL claim_anchors(DeviceJob job, DeviceFields fields, i64* numbers) {
    const u32 anchor = thread_index();
    if (anchor >= job.anchor_count) return;
    const u32 member = member_holding(job.anchors, anchor);
    numbers[first_row(job.points.members, member) + fields.indices[anchor]] =
        anchor - first_row(job.anchors, member);
}

KERNEL assign_points(DeviceJob job, DeviceTree tree, DeviceFields fields, const i64* numbers,
                     const f32* distances, u32* alarm) {
    const u32 row = thread_index();
    if (row >= job.points.rows) return;
    const u32 member = member_holding(job.points.members, row);
    const u32 first_anchor = first_row(job.anchors, member);
    // A point that is not finite has no neighbour.
    const u32 number = max(numbers[row], i64(0));
    // Millions of points may share a few anchors, so only those that must use an atomic do.
    const u32 peers = __match_any_sync(__activemask(), first_anchor + number);
    const u32 count = lane_index() == first_lane(peers) ? __popc(peers) : 0;
    const f32 distance = distances[row];
    const bool is_first = row == first_row(job.points.members, member);
    if (isinf(distance) || (is_first && box_of(tree, member).is_too_small())) raise(alarm);
    i32* radius = assign_point(fields, row, first_anchor, number, distance, count);
    if (bits_of(distance) > load_shared_by_blocks(radius)) atomicMax(radius, bits_of(distance));
}

// Makes indices and anchors' numbers count through the whole batch. A thread owns a point, and the
// anchor of the same number if there is one.
KERNEL pack_indices(DeviceJob job, DeviceFields fields) {
    const u32 at = thread_index();
    if (at >= job.points.rows) return;
    fields.nearest_anchor[at] += first_row(job.anchors, member_holding(job.points.members, at));
    if (at >= job.anchor_count) return;
    const u32 member = member_holding(job.anchors, at);
    fields.indices[at] += first_row(job.points.members, member);
    fields.coarse_order[at] += first_row(job.anchors, member);
}
