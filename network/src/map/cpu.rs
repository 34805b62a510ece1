use cuscratch_alloc::{AnyContext, Result};
use cuscratch_topology::internal::Pairing;
use rayon::prelude::*;

use super::{NO_NEIGHBOR, NeighborTable, Side};

pub(super) fn list_neighbors(
    cx: &AnyContext,
    pairing: &Pairing<'_>,
    side: Side,
) -> Result<NeighborTable> {
    let own = side.pick(pairing.source, pairing.target);
    let rows = own.rows();
    let mut table = cx.output().zeros(pairing.taps().saturating_mul(rows))?;
    table.host_mut().par_chunks_mut(rows.max(1)).enumerate().for_each(|(tap, neighbors)| {
        neighbors.fill(NO_NEIGHBOR);
        pairing.for_each_pair(tap, |source, target| {
            neighbors[side.pick(source, target) as usize] = side.pick(target, source);
        });
    });
    Ok(NeighborTable { rows, table, is_sorted: false, is_padded: own.is_fixed() })
}
