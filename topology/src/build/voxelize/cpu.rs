use std::ops::Range;

use cuscratch_alloc::{AnyContext, Result};
use rayon::prelude::*;

use crate::engine::cpu::{self, Cpu, Stroke, bin};
use crate::engine::refill::Target;
use crate::engine::{Counted, Limit};
use crate::grid::positions::{Fault, Positions};
use crate::tree::{LEAF_LOG2, slot_of};

pub(super) fn count<'a>(
    cx: &AnyContext,
    cloud: &Positions<'_>,
    members: Range<usize>,
    limit: Limit,
) -> Result<Counted<'a, Cpu>> {
    match first_fault(cloud, members.clone()) {
        Some((row, fault)) => Err(fault.at(row)),
        None => scatter(cx, cloud, members, limit),
    }
}

pub(super) fn refill(cx: &AnyContext, cloud: &Positions<'_>, target: Target<'_>) -> Result<()> {
    let members = 0..target.room.grids.len();
    let Some((row, fault)) = first_fault(cloud, members.clone()) else {
        return cpu::refill(cx, scatter(cx, cloud, members, Limit::of_machine(cx)), target);
    };
    let status = &mut target.status.host_mut()[0];
    let first = match fault {
        Fault::NonFinite => &mut status.non_finite,
        Fault::OutOfRange => &mut status.out_of_range,
    };
    *first = (*first).max(!(row as u64));
    cpu::empty(cx, target)
}

fn first_fault(cloud: &Positions<'_>, members: Range<usize>) -> Option<(usize, Fault)> {
    cloud.par_rows(members).find_map_first(|(_, row, voxel)| Some((row, voxel.err()?)))
}

fn scatter<'a>(
    cx: &AnyContext,
    cloud: &Positions<'_>,
    members: Range<usize>,
    limit: Limit,
) -> Result<Counted<'a, Cpu>> {
    let strokes = || {
        cloud.par_rows(members.clone()).filter_map(|(member, _, voxel)| {
            let voxel = voxel.ok()?;
            let (leaf, offset) = (voxel.map(|c| c >> LEAF_LOG2), slot_of(voxel, LEAF_LOG2));
            Some(Stroke { member, leaf, x: offset / 64, bits: 1 << (offset % 64) })
        })
    };
    bin(cx, || strokes().map(Stroke::mark), strokes(), members.clone(), limit)
}
