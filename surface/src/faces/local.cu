// A thread owns a vertex.

KERNEL localize(const Frame* frames, Members members, const u8* given, u32 is_double,
                Array<f32, 3>* local) {
    const u64 row = thread_index();
    if (row >= first_row<u64>(members, members.len)) return;
    const Frame& frame = frames[member_holding(members, row)];
    const double3 step = load_position(given, is_double, row) - xyz(frame.placement.origin);
    const double3 exact = to_voxels(frame.placement, step) - xyz(frame.origin);
    local[row] = {__double2float_rd(exact.x), __double2float_rd(exact.y),
                  __double2float_rd(exact.z)};
}
