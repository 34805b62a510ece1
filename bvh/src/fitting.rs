//! Lists that are cut to a capacity: the first that does not fit gets nothing, nor do those after it.

use cuscratch_kernel::Source;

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
