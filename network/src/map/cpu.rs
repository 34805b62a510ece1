use cuscratch_alloc::{AnyBuffer, AnyContext, Result};
use cuscratch_topology::KernelPairs;
use rayon::prelude::*;

use super::{NO_NEIGHBOR, NeighborTable, Side};

pub(super) fn list_neighbors(
    cx: &AnyContext,
    pairs: &KernelPairs<AnyBuffer>,
    side: Side,
    rows: usize,
) -> Result<NeighborTable> {
    let (own, others) = (side.rows_of(pairs).host(), side.other().rows_of(pairs).host());
    let mut table = cx.output().zeros(pairs.taps.members() * rows)?;
    let of_taps = table.host_mut().par_chunks_mut(rows.max(1));
    of_taps.zip(pairs.taps.as_slice().par_windows(2)).for_each(|(neighbors, ends)| {
        neighbors.fill(NO_NEIGHBOR);
        (ends[0]..ends[1]).for_each(|pair| neighbors[own[pair] as usize] = others[pair]);
    });
    Ok(NeighborTable { rows, table, order: cx.output().zeros(0)? })
}
