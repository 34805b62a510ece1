use std::ops::Range;

use cuscratch_alloc::{AnyContext, Result};
use rayon::prelude::*;

use crate::engine::cpu::{Cpu, Stroke, bin};
use crate::engine::{Counted, Limit};
use crate::grid::positions::Positions;
use crate::tree::{LEAF_LOG2, slot_of};

pub(super) fn count<'a>(
    cx: &AnyContext,
    cloud: &Positions<'_>,
    members: Range<usize>,
    limit: Limit,
) -> Result<Counted<'a, Cpu>> {
    let rows = || cloud.par_rows(members.clone());
    if let Some(error) = rows().find_map_first(|(_, row, voxel)| Some(voxel.err()?.at(row))) {
        return Err(error);
    }
    let strokes = || {
        rows().filter_map(|(member, _, voxel)| {
            let voxel = voxel.ok()?;
            let (leaf, offset) = (voxel.map(|c| c >> LEAF_LOG2), slot_of(voxel, LEAF_LOG2));
            Some(Stroke { member, leaf, x: offset / 64, bits: 1 << (offset % 64) })
        })
    };
    bin(cx, || strokes().map(Stroke::mark), strokes(), members.clone(), limit)
}
