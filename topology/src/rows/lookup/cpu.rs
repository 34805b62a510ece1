use cuscratch_alloc::{AnyContext, Result};
use rayon::prelude::*;

use crate::grid::positions::Positions;
use crate::{AnyArray, AnyGrids};

pub(super) fn lookup(
    cx: &AnyContext,
    grids: &AnyGrids,
    cloud: &Positions<'_>,
) -> Result<AnyArray<i64>> {
    let mut rows = cx.output().zeros::<i64>(cloud.len())?;
    cloud.par_rows(0..grids.len()).zip(rows.host_mut()).for_each(|((member, _, voxel), row)| {
        let found = voxel.and_then(Result::ok).and_then(|voxel| grids.tree(member).find_row(voxel));
        *row = found.map_or(-1, |found| found as i64);
    });
    Ok(rows)
}
