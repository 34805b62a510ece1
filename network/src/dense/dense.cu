// Copies between rows and the cells of a dense tensor. A thread owns RUN channels of one row, which
// are neighbours among the rows' values. Neighbouring threads own neighbouring rows, which mostly
// follow each other along z in the tensor.

KERNEL copy_cells(__grid_constant__ const Job job, const u8* values, u8* result) {
    const u64 row = thread_index() % job.rows, first = thread_index() / job.rows * RUN;
    if (first >= job.channels || row >= counts_through(job.batch).voxels) return;
    u64 cell = 0;
#pragma unroll
    for (u32 axis = 0; axis < 3; ++axis) {
        const u64 along = i64(job.voxels[row][axis]) - job.min[axis];
        if (along >= job.sides[axis]) return;
        cell = cell * job.sides[axis] + along;
    }
    const u64 cells = job.sides[0] * job.sides[1] * job.sides[2];
    const u64 in_rows = row * job.channels + first;
    const u64 in_dense =
        (u64(member_of_voxel(job.batch, row)) * job.channels + first) * cells + cell;

    const Element* from =
        reinterpret_cast<const Element*>(values) + (job.is_to_dense ? in_rows : in_dense);
    Element* to = reinterpret_cast<Element*>(result) + (job.is_to_dense ? in_dense : in_rows);
    const u64 from_step = job.is_to_dense ? 1 : cells, to_step = job.is_to_dense ? cells : 1;
#pragma unroll
    for (u32 i = 0; i < RUN; ++i) {
        if (first + i < job.channels) to[i * to_step] = __ldg(from + i * from_step);
    }
}
