use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use cuscratch_alloc::{AnyContext, Result};
use rayon::prelude::*;

use crate::engine::cpu::{self, Cpu, Stroke, bin};
use crate::engine::refill::Target;
use crate::engine::{Counted, Limit};
use crate::grid::positions::{Fault, Positions};

pub(super) fn count<'a>(
    cx: &AnyContext,
    cloud: &Positions<'_>,
    members: Range<usize>,
    limit: Limit,
) -> Result<Counted<'a, Cpu>> {
    scatter(cx, cloud, members, limit).unwrap_or_else(|(row, fault)| Err(fault.at(row)))
}

pub(super) fn refill(cx: &AnyContext, cloud: &Positions<'_>, target: Target<'_>) -> Result<()> {
    let members = 0..target.room.len();
    let (row, fault) = match scatter(cx, cloud, members, Limit::of_machine(cx)) {
        Ok(counted) => return cpu::refill(cx, counted, target),
        Err(first) => first,
    };
    target.troubles.update(|troubles| {
        let first = match fault {
            Fault::NonFinite => &mut troubles.non_finite,
            Fault::OutOfRange => &mut troubles.out_of_range,
        };
        *first = (*first).max(!(row as u64));
    });
    cpu::empty(cx, target)
}

/// The outer error is the first row that has no voxel. It comes before any other.
fn scatter<'a>(
    cx: &AnyContext,
    cloud: &Positions<'_>,
    members: Range<usize>,
    limit: Limit,
) -> Result<Result<Counted<'a, Cpu>>, (usize, Fault)> {
    let is_faulty = AtomicBool::new(false);
    let strokes = || {
        cloud.par_voxels(members.clone()).map(|(member, voxels)| {
            let voxels = voxels.unwrap_or_else(|| {
                is_faulty.store(true, Relaxed);
                Vec::new()
            });
            voxels.into_iter().map(move |voxel| Stroke::of_voxel(member, voxel))
        })
    };
    let marks = || strokes().map(|strokes| strokes.map(Stroke::mark));
    let counted = bin(cx, marks, strokes(), members.clone(), limit);
    if counted.is_ok() && !is_faulty.into_inner() {
        return Ok(counted);
    }
    let first =
        cloud.par_rows(members).find_map_first(|(_, row, voxel)| Some((row, voxel?.err()?)));
    first.map_or(Ok(counted), Err)
}
