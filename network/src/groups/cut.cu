// From sorted rows to runs. A thread owns a place, and finds the ends of its run by itself.

// The most steps, up to `limit`, at which `holds` still does. Most runs are short, so it doubles
// its stride first, and then halves it.
template <class Holds>
__device__ i32 steps_while(i32 limit, Holds holds) {
    i32 steps = 0, stride = 1;
    const auto advances = [&] {
        const bool does = steps + stride <= limit && holds(steps + stride);
        if (does) steps += stride;
        return does;
    };
    while (advances()) stride *= 2;
    while (stride /= 2) advances();
    return steps;
}

__device__ Span window_around(i32 place, Span member, const Windows& windows, const u32* sorted,
                              const Array<i32, 3>* voxels) {
    i64 low[3];
#pragma unroll
    for (u32 axis = 0; axis < 3; ++axis) {
        const i64 window = window_of(windows, axis, voxels[sorted[place]][axis]);
        low[axis] = window * windows.sides[axis] - windows.shift[axis];
    }
    const auto is_inside = [&](i32 other) {
        const Array<i32, 3> voxel = voxels[sorted[other]];
        const auto along = [&](u32 axis) {
            return u64(voxel[axis] - low[axis]) < windows.sides[axis];
        };
        return along(0) && along(1) && along(2);
    };
    const i32 before =
        steps_while(place - member[0], [&](i32 by) { return is_inside(place - by); });
    const i32 after =
        steps_while(member[1] - 1 - place, [&](i32 by) { return is_inside(place + by); });
    return {place - before, place + after + 1};
}

// Without `sorted`, the rows keep their order.
KERNEL cut_runs(MemberStarts starts, u32 rows, Cutting cutting, const u32* sorted,
                const Array<i32, 3>* voxels, i32* order, Span* keys, Span* queries) {
    if (thread_index() >= rows) return;
    const i32 place = thread_index();
    order[place] = sorted ? sorted[place] : place;
    if (place >= start_of(starts, starts.len)) {
        keys[place] = queries[place] = {place, place + 1};
        return;
    }
    const u32 index = member_of(starts, place);
    const Span member = {i32(start_of(starts, index)), i32(start_of(starts, index + 1))};
    if (cutting.patch == 0) {
        keys[place] = queries[place] =
            window_around(place, member, cutting.windows, sorted, voxels);
        return;
    }
    const i32 patch = min(i32(cutting.patch), member[1] - member[0]);
    const i32 start = place - (place - member[0]) % patch, end = min(start + patch, member[1]);
    keys[place] = {cutting.fills_last ? end - patch : start, end};
    queries[place] = {start, cutting.fills_last && place >= member[1] - patch ? member[1] : end};
}
