// A thread owns a row. It goes to the voxel's centre in the world, and from there back to the row.

KERNEL round_trip(GridView grids, BlockView blocks, Array<f64, 3>* centres, i64* rows,
                  f16* members) {
    const u64 row = thread_index();
    if (row >= topology::row_count(grids)) return;
    const vbm::Voxel voxel = vbm::decode(blocks, row);
    const topology::Ijk ijk = voxel.ijk();
    const u32 member = voxel.member();
    const bool agrees =
        vbm::end_row(blocks) == topology::row_count(grids) &&
        member < topology::member_count(grids) && row >= topology::first_row(grids, member) &&
        row < topology::end_row(grids, member) &&
        voxel.neighbor(0, 1, 0) == topology::row_of(grids, member, {ijk[0], ijk[1] + 1, ijk[2]});

    centres[row] = topology::to_world(grids, member, {f64(ijk[0]), f64(ijk[1]), f64(ijk[2])});
    const topology::Ijk found = topology::voxel_of(topology::to_index(grids, member, centres[row]));
    rows[row] = agrees ? topology::row_of(grids, member, found) : -2;
    members[row] = f16(member + 0.5f);
}
