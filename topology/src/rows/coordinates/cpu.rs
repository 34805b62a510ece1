use cuscratch_alloc::{AnyContext, Result};

use crate::tree::{LEAF_LOG2, child_at, set_bits};
use crate::{AnyArray, AnyGrids, Coord};

pub(super) fn coordinates(cx: &AnyContext, grids: &AnyGrids) -> Result<AnyArray<Coord>> {
    let mut voxels = cx.output().zeros(grids.rows())?;
    grids.for_each_leaf(voxels.host_mut(), 1, |_, leaf, voxels| {
        for (voxel, offset) in voxels.iter_mut().zip(set_bits(&leaf.mask.planes)) {
            *voxel = child_at(leaf.at(), offset, LEAF_LOG2);
        }
    });
    Ok(voxels)
}
