use cuscratch_alloc::{AnyBuffer, AnyContext, Result};
use cuscratch_topology::KernelMap;
use rayon::prelude::*;

use super::{NO_NEIGHBOR, Neighbors, Side};

pub(super) fn list_neighbors(
    cx: &AnyContext,
    pairs: &KernelMap<AnyBuffer>,
    side: Side,
    rows: usize,
) -> Result<Neighbors> {
    let (own, others) = (side.rows_of(pairs).host(), side.other().rows_of(pairs).host());
    let mut table = cx.output().zeros(pairs.taps.members() * rows)?;
    let of_taps = table.host_mut().par_chunks_mut(rows.max(1));
    of_taps.zip(pairs.taps.as_slice().par_windows(2)).for_each(|(neighbors, ends)| {
        neighbors.fill(NO_NEIGHBOR);
        (ends[0]..ends[1]).for_each(|pair| neighbors[own[pair] as usize] = others[pair]);
    });
    Ok(Neighbors { rows, table, order: cx.output().zeros(0)? })
}
