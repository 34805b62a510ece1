//! A ray's way through cells, over a cube of a power of two at a time. The twin of `stepper.cuh`, to the bit.

use std::array::from_fn;

use cuscratch_topology::IndexBox;
use cuscratch_topology::internal::tree::{LEAF_LOG2, LOWER_SPAN, Tree, UPPER_SPAN};
use glam::DVec3;

use crate::Coord;

/// A ray steps in f32, from a start that it finds anew in f64 after so many voxels.
pub(super) const LONGEST_LEG: f32 = 1024.0;

/// A ray in voxels, mirrored so that it falls along no axis.
pub struct Stepper {
    /// Each has all bits set along a mirrored axis.
    flips: Coord,
    starts: [f64; 3],
    ways: [f64; 3],
    /// The box of the cells.
    first: Coord,
    last: Coord,
    /// In voxels from its origin.
    stretch: [f64; 2],
}

/// A cube on a ray's way.
pub struct Step {
    /// The one at which the ray comes in.
    pub cell: Coord,
    /// How far along the ray the two times count from, in voxels.
    pub leg: f64,
    /// When it comes in.
    pub from: f32,
    /// When it leaves.
    pub to: f32,
}

impl Stepper {
    /// For a ray whose `way` has the length 1. `None` if nothing of `stretch` lies in the box of cells.
    pub fn new(origin: DVec3, way: DVec3, cells: IndexBox, mut stretch: [f64; 2]) -> Option<Self> {
        let flips = from_fn(|i| -i32::from(way[i] < 0.0));
        let starts: [f64; 3] = from_fn(|i| if flips[i] == 0 { origin[i] } else { -origin[i] });
        let (first, last): (Coord, Coord) = (
            from_fn(|i| if flips[i] == 0 { cells.min[i] } else { !cells.max[i] }),
            from_fn(|i| if flips[i] == 0 { cells.max[i] } else { !cells.min[i] }),
        );
        let ways = way.abs().to_array();
        for i in 0..3 {
            let (low, high) =
                (f64::from(first[i]) - starts[i], f64::from(last[i]) + 1.0 - starts[i]);
            if first[i] > last[i] || (ways[i] == 0.0 && (low > 0.0 || high < 0.0)) {
                return None;
            }
            if ways[i] != 0.0 {
                stretch =
                    [stretch[0].max(low * ways[i].recip()), stretch[1].min(high * ways[i].recip())];
            }
        }
        (stretch[0] <= stretch[1]).then_some(Self { flips, starts, ways, first, last, stretch })
    }

    /// The same, where each cell is a voxel, and lacks its higher faces.
    pub fn of_voxels(
        origin: DVec3,
        way: DVec3,
        voxels: IndexBox,
        stretch: [f64; 2],
    ) -> Option<Self> {
        let is_past = |ray: &Self, i: usize| {
            ray.ways[i] == 0.0 && ray.starts[i] == f64::from(ray.last[i]) + 1.0
        };
        Self::new(origin, way, voxels, stretch).filter(|ray| !(0..3).any(|i| is_past(ray, i)))
    }

    /// `look(cell)` gives the power of two by which to step on, and what `visit` is then given. That ends the walk by
    /// returning something.
    pub fn walk<Seen, Found>(
        self,
        mut look: impl FnMut(Coord) -> (u32, Seen),
        mut visit: impl FnMut(Step, Seen) -> Option<Found>,
    ) -> Option<Found> {
        let Self { flips, starts, ways, first, last, stretch: [mut leg, stop] } = self;
        let place_at = |leg: f64, i: usize| ways[i].mul_add(leg, starts[i]);
        let mut cell: Coord =
            from_fn(|i| (place_at(leg, i).floor() as i32).clamp(first[i], last[i]));
        // A part too small to invert moves a ray by less than 1e-20 voxel.
        let step = ways.map(|way| if way < 1e-30 { 0.0 } else { way as f32 });
        let (inverse, mut earliest) = (step.map(f32::recip), 0f32);
        loop {
            let (anchor, end) = (cell, (stop - leg) as f32);
            let from: [f32; 3] = from_fn(|i| (place_at(leg, i) - f64::from(cell[i])) as f32);
            // Along an axis on which it stands still, this is infinite or a NaN.
            let time_to = |i: usize, ahead: i32| (ahead as f32 - from[i]) * inverse[i];
            let mut at = time_to(0, 0).max(time_to(1, 0)).max(time_to(2, 0)).min(0.0).max(earliest);
            while at < LONGEST_LEG {
                let here = from_fn(|i| cell[i] ^ flips[i]);
                let (span, seen) = look(here);
                let far = cell.map(|c| c | ((1 << span) - 1));
                let exits: [f32; 3] = from_fn(|i| time_to(i, far[i] - anchor[i] + 1));
                let next = exits[0].min(exits[1]).min(exits[2]).max(at);
                if let Some(found) =
                    visit(Step { cell: here, leg, from: at, to: next.min(end) }, seen)
                {
                    return Some(found);
                }
                at = next;
                if at >= end || (0..3).any(|i| exits[i] <= at && far[i] >= last[i]) {
                    return None;
                }
                let reached =
                    |i: usize| anchor[i].wrapping_add(step[i].mul_add(at, from[i]).floor() as i32);
                cell = from_fn(|i| match exits[i] <= at {
                    true => far[i] + 1,
                    false if span == 0 => cell[i],
                    false => reached(i).clamp(cell[i], far[i]),
                });
            }
            (leg, earliest) = (leg + f64::from(at), -1.0);
        }
    }
}

/// How many low bits of a coordinate the empty node around `voxel` spans. It is 0 in a leaf.
pub fn empty_span(tree: &Tree<'_>, voxel: Coord) -> u32 {
    let at = |span: u32| voxel.map(|c| c >> span);
    match tree.find_lower(at(LOWER_SPAN)) {
        Some(lower) => tree.child(lower, at(LEAF_LOG2)).map_or(LEAF_LOG2, |_| 0),
        None => tree.find_upper(at(UPPER_SPAN)).map_or(UPPER_SPAN, |_| LOWER_SPAN),
    }
}
