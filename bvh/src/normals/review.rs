//! Turning back what the forest has left inside out. This is the twin of `review.cuh`.
//!
//! One wrong edge turns all that hangs from it, as happens on a thin leg, or where two things touch. That shows in the part's winding number,
//! which is lower there than a sound surface has it. Turning a normal changes it at all other points. So a *patch*, which is a tree of sure
//! edges, is turned if that would make up for much of what they lack. This is one step down the energy of Lin, Shi and Liu (2024).
//!
//! Both sums are over all the part's points. From afar, a run of them in the tree's order counts as one.

use bytemuck::Zeroable;
use cuscratch_alloc::{AnyContext, Result};
use glam::Vec3;
use rayon::prelude::*;
use wide::f32x8;

use super::Task;
use super::cpu::{length_of, normal_at, offset, turn};
use super::scanner::Scanner;
use super::sides::{MOST_LEAK, Part, Trees, area_of, turns_per_angle};
use crate::blank;
use crate::lanes::LANES;
use crate::members::member_holding;
use crate::real::Coordinate;
use crate::tree::of_any_precision;

/// A run has 2 to this power of those on the level below.
pub(super) const RUN_BITS: u32 = 3;
/// It counts as one from so many of its radii.
pub(super) const AFAR: f32 = 1.2;
/// Added to each squared distance, in squared spans, so that no one neighbour prevails.
pub(super) const SOFTENING: f32 = 0.09;
/// A point lacks what its winding number has less than this: on a solid, where it should be a half, and elsewhere, where it can be down to minus that.
pub(super) const SOUND: [f32; 2] = [0.35, -0.45];
/// A closed part is a solid if its winding numbers have this size on average. A pleated sheet is not, though its normals cancel.
pub(super) const LEAST_DEPTH: f32 = 0.25;
/// A patch is turned if its points gain this on average.
pub(super) const LEAST_GAIN: f32 = 0.06;

of_any_precision! {
    /// Some points, by their area. It has none if its span is 0.
    #[repr(C, align(16))]
    struct Run {
        centre: [T; 3],
        radius: T,
        /// Their mean.
        normal: [T; 3],
        span: T,
    }
}

/// Where a part of `len` points keeps the run that starts at a place. Higher levels come first.
fn slot_of(len: usize, level: u32, at: usize) -> usize {
    (len >> (RUN_BITS * level + 2)) + (at >> (RUN_BITS * level))
}

pub(super) fn slots_for(len: usize) -> usize {
    slot_of(len, 0, len)
}

fn single<T: Coordinate>(value: T) -> f32 {
    value.into() as f32
}

impl<T: Coordinate> Run<T> {
    fn normal(&self) -> Vec3 {
        self.normal.map(single).into()
    }

    fn joined(below: &[Self], dimensions: usize) -> Self {
        let widest = below.iter().fold(below[0], |a, &b| if b.span > a.span { b } else { a });
        let filled = || below.iter().filter(|run| run.span > T::zero());
        let (mut area, mut shift, mut normal) = (0.0, Vec3::ZERO, Vec3::ZERO);
        for run in filled() {
            let own = area_of(dimensions, single(run.span / widest.span));
            area += own;
            shift += own * offset(widest.centre, run.centre);
            normal += own * run.normal();
        }
        if area == 0.0 {
            return Self::zeroed();
        }
        let centre = [0, 1, 2].map(|axis| widest.centre[axis] + (shift[axis] / area).into());
        let reaches = filled().map(|run| run.radius + length_of(offset(centre, run.centre)).into());
        Self {
            centre,
            radius: reaches.fold(T::zero(), T::max),
            normal: (normal / area).to_array().map(Into::into),
            span: widest.span * span_of(dimensions, area).into(),
        }
    }
}

fn span_of(dimensions: usize, area: f32) -> f32 {
    if dimensions == 3 { area.sqrt() } else { area }
}

/// The runs of one part.
struct Runs<'a, T: Coordinate> {
    task: Task<'a, T>,
    len: usize,
    slots: &'a mut [Run<T>],
}

impl<T: Coordinate> Runs<'_, T> {
    /// It starts from a run for each point.
    fn fill(&mut self, points: impl IndexedParallelIterator<Item = Run<T>>) {
        let (len, dimensions) = (self.len, self.task.tree.dimensions);
        self.slots[slot_of(len, 0, 0)..]
            .par_iter_mut()
            .zip(points)
            .for_each(|(slot, run)| *slot = run);
        for level in 1..=len.ilog2() / RUN_BITS {
            let (higher, lower) = self.slots.split_at_mut(slot_of(len, level - 1, 0));
            higher[slot_of(len, level, 0)..slot_of(len, level, len)]
                .par_iter_mut()
                .zip(lower.par_chunks(1 << RUN_BITS))
                .for_each(|(run, below)| *run = Run::joined(below, dimensions));
        }
    }

    /// For each of some points, the turns that the runs make around it: as they face, or as if they faced as it does.
    fn turns_around(&self, points: [Run<T>; LANES], as_it_does: bool) -> [f32; LANES] {
        let (Task { tree, options, .. }, origin) = (self.task, points[0].centre);
        let by_axis =
            |all: [Vec3; LANES]| [0, 1, 2].map(|axis| f32x8::from(all.map(|it| it[axis])));
        let dot = |a: [f32x8; 3], b: [f32x8; 3]| a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
        let [x, y, z] = by_axis(points.map(|it| offset(origin, it.centre)));
        let normals = by_axis(points.map(|it| it.normal()));
        let scales = f32x8::from(points.map(|it| single(it.span).recip()));
        let (mut sum, mut at, mut highest) = (f32x8::ZERO, 0usize, u32::MAX);
        while at < self.len {
            let level = highest.min(at.trailing_zeros().min((self.len - at).ilog2()) / RUN_BITS);
            let run = &self.slots[slot_of(self.len, level, at)];
            if run.span > T::zero() {
                let way = offset(origin, run.centre);
                let way = [(way.x - x) * scales, (way.y - y) * scales, (way.z - z) * scales];
                let (square, reach) = (dot(way, way), AFAR * single(run.radius) * scales);
                if level > 0 && square.simd_lt(reach * reach).any() {
                    highest = level - 1;
                    continue;
                }
                let inverse = 1.0 / (square + SOFTENING).sqrt();
                let angle = single(run.span) * scales * inverse;
                let normal =
                    if as_it_does { normals } else { run.normal().to_array().map(f32x8::splat) };
                sum += dot(way, normal)
                    * inverse
                    * if tree.dimensions == 3 { angle * angle } else { angle };
            }
            (at, highest) = (at + (1 << (RUN_BITS * level)), u32::MAX);
        }
        (sum * turns_per_angle(tree.dimensions, options.k)).to_array()
    }

    /// That for all the part's points.
    fn sum(&self, point_at: impl Fn(usize) -> Run<T> + Sync, as_it_does: bool, sums: &mut [f32]) {
        sums.par_chunks_mut(LANES).enumerate().for_each(|(group, sums)| {
            let points =
                std::array::from_fn(|lane| point_at(group * LANES + lane.min(sums.len() - 1)));
            sums.copy_from_slice(&self.turns_around(points, as_it_does)[..sums.len()]);
        });
    }
}

/// The patches are links straight to their roots. Each part must face outward, unless its member has a scanner. Then it stays as it is.
pub(super) fn turn_back<T: Coordinate>(
    cx: &AnyContext,
    trees: &Trees<'_, T>,
    parts: &[Part],
    scanners: &[Scanner],
    patches: &[u32],
    normals: &mut [f32],
) -> Result<()> {
    let (task, patch_of) = (trees.task, |&row: &u32| patches[row as usize] as usize / 2);
    let (dimensions, most) = (
        task.tree.dimensions,
        parts.iter().map(|part| trees.rows_of(part).len()).fold(0, usize::max),
    );
    let (mut slots, mut turns) =
        (blank(cx.scratch(), slots_for(most))?, blank::<f32>(cx.scratch(), most)?);
    let mut gains = cx.scratch().zeros::<f32>(patches.len())?;
    for (part, rows) in parts.iter().map(|part| (part, trees.rows_of(part))) {
        let has_scanner =
            scanners[member_holding(&task.tree.offsets, rows[0] as usize)].certainty != 0;
        if has_scanner || rows.iter().all(|row| patch_of(row) == patch_of(&rows[0])) {
            continue;
        }
        let point_at = |at: usize| Run {
            centre: task.points.point(rows[at] as usize),
            radius: T::zero(),
            normal: normal_at(normals, dimensions, rows[at] as usize).to_array().map(Into::into),
            span: trees.spans[rows[at] as usize].into(),
        };
        let (len, turns) = (rows.len(), &mut turns.host_mut()[..rows.len()]);
        let mut runs = Runs { task, len, slots: slots.host_mut() };
        runs.fill((0..len).into_par_iter().map(point_at));
        runs.sum(point_at, false, turns);

        let depth: f32 = turns.iter().map(|winding| winding.abs() - LEAST_DEPTH).sum();
        let sound = SOUND[usize::from(!(part.is_closed(MOST_LEAK[0]) && depth > 0.0))];
        runs.fill(turns.par_iter().enumerate().map(|(at, winding)| {
            let (point, lack) = (point_at(at), (sound - winding).max(0.0));
            Run { span: point.span * span_of(dimensions, lack).into(), ..point }
        }));
        runs.sum(point_at, true, turns);

        for (row, gain) in rows.iter().zip(turns) {
            gains.host_mut()[patch_of(row)] += *gain - LEAST_GAIN;
        }
        for &row in rows.iter().filter(|row| gains.host()[patch_of(row)] > 0.0) {
            turn(normals, dimensions, row as usize);
        }
    }
    Ok(())
}
