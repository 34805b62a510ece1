//! Lists that are cut to a capacity: the first that does not fit gets nothing, nor do those after it.

use cuscratch_alloc::AnyContext;
use cuscratch_kernel::Source;

/// Notes take at most one in so many bytes of the GPU.
const NOTED_SHARE: usize = 32;

/// The bytes in which a GPU may note the lists' first entries while it counts them.
pub fn room_for_notes(cx: &AnyContext) -> usize {
    let room = cx.stream().queue().map_or(0, |queue| queue.gpu.info.total_bytes / NOTED_SHARE);
    cx.scratch_budget().map_or(room, |budget| room.min(budget / 2))
}

/// Adds the kernels' side: `end_of_fitting`.
pub fn source(base: Source) -> Source {
    base.code("fitting.cuh", include_str!("fitting.cuh"))
}

/// Writes the offsets of lists with these `starts`, and returns where the last one that fits ends.
pub fn close_offsets(starts: &[u64], capacity: usize, offsets: &mut [i64]) -> usize {
    let end = starts[starts.partition_point(|&start| start <= capacity as u64) - 1];
    offsets.iter_mut().zip(starts).for_each(|(offset, &start)| *offset = start.min(end) as i64);
    end as usize
}
