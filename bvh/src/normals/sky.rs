//! Settling a patch's side by what it sees. This is the twin of `sky.cuh`.
//!
//! Where two things touch, edges cannot tell how one faces from the other. But the inside of a solid sees no sky, and its outside does. So some points
//! of each patch look both ways along a random line, as the facets of Takayama, Jacobson, Kavan and Sorkine-Hornung (2014) do.
//!
//! Only what lies steeply above speaks for a side, since the ground and a well's wall are open from below. A patch that sees its scanner faces that instead.
//!
//! A small or intricate body is in patches that have too few points. So they look once more, when fair edges have joined them.
//!
//! The lines also tell a *sheet*, which is bare on both sides, from a face of a thin wall. Edges cannot: the terraces of a depth frame overlap as such faces do.

use std::f32::consts::TAU;

use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::{Source, device_struct};
use glam::{Vec2, Vec3};
use rayon::prelude::*;

use super::Task;
use super::cpu::{direction_of, normal_at};
use super::look::{Looker, lots_of};
use super::scanner::{LIKELY, Scanner};
use crate::AnyArray;
use crate::members::member_holding;
use crate::real::Coordinate;

/// A patch of at least so many points looks, along up to about so many lines.
const LEAST_TO_LOOK: f32 = 4.0;
const LINES: f32 = 256.0;
/// It takes so many points to be settled, sealed or hidden.
pub(super) const LEAST_PATCH: f32 = 50.0;
/// A line runs along its normal plus a random vector of this length.
const SCATTER: f32 = 0.95;
/// The sine from which it is steep.
const STEEP: f32 = 0.5;
/// A side is *shut* if less than the first share of its lines are free, and *bare* if more than the second are.
const SHUT: f32 = 0.04;
const BARE: f32 = 0.1;
/// A solid's inside is shut. Of its outside's lines, the first share are free and steep. The second are free if it is flat, and fewer as it curves:
/// a wall in an alley is shut outside, and may see some sky through its building.
const SOLID: [f32; 2] = [0.1, 0.5];
/// A patch whose mean normal is shorter than the first is round. If at most the second share of one side's lines are free, and over the third of the other's, it is a solid
/// whichever way is up.
const ROUND: [f32; 3] = [0.5, 0.005, 0.25];
/// Above a floor the first share of lines are free and steep. Below it the second are free, and none of those rise steeply.
const FLOOR: [f32; 2] = [0.45, 0.9];
/// A roof has the ground below it, and needs this share instead.
const ROOF: f32 = 0.62;
/// A line to a scanner counts if it rises by the first cosine. A side is that scanner's if more reach it from there than from the other, by the second share.
const SCANNED: [f32; 2] = [0.05, 0.5];

/// The bits of a patch's verdict: that it has looked, that its side is known, and that this is not its root's.
pub(super) const LOOKED: u8 = 1;
pub(super) const SETTLED: u8 = 2;
pub(super) const TURNED: u8 = 4;
/// That a side is shut, that neither is bare, and that both are.
pub(super) const SEALED: u8 = 8;
pub(super) const HIDDEN: u8 = 16;
pub(super) const SHEET: u8 = 32;
/// That it has [`LEAST_PATCH`] points.
pub(super) const LARGE: u8 = 64;

/// Adds these for the kernels.
pub(super) fn constants(base: Source) -> Source {
    base.constant("LEAST_TO_LOOK", LEAST_TO_LOOK)
        .constant("LINES", LINES)
        .constant("LEAST_PATCH", LEAST_PATCH)
        .constant("SCATTER", SCATTER)
        .constant("LEAST_RISE", SCANNED[0])
        .constant("SCANNED", SCANNED[1])
        .constant("STEEP", STEEP)
        .constant("SHUT", SHUT)
        .constant("BARE", BARE)
        .constant("STEEP_ON_SOLID", SOLID[0])
        .constant("FREE_ON_SOLID", SOLID[1])
        .constant("ROUND", ROUND[0])
        .constant("FREE_IN_ROUND", ROUND[1])
        .constant("FREE_ON_ROUND", ROUND[2])
        .constant("STEEP_ON_FLOOR", FLOOR[0])
        .constant("FREE_UNDER_FLOOR", FLOOR[1])
        .constant("STEEP_ON_ROOF", ROOF)
        .constant("LOOKED", u32::from(LOOKED))
        .constant("SETTLED", u32::from(SETTLED))
        .constant("TURNED", u32::from(TURNED))
        .constant("SEALED", u32::from(SEALED))
        .constant("HIDDEN", u32::from(HIDDEN))
        .constant("SHEET", u32::from(SHEET))
        .constant("LARGE", u32::from(LARGE))
}

device_struct! {
    /// A patch's counts. Of a pair, the first is for its root's side.
    #[derive(Clone, Copy, Pod, Zeroable)]
    pub(super) struct Sights {
        points: f32,
        lines: f32,
        free: [f32; 2],
        steep: [f32; 2],
        scanned: [f32; 2],
        /// The sum of the normals that look.
        normals: [f32; 3],
    }
}

impl Sights {
    pub(super) fn mean_normal(&self) -> Vec3 {
        Vec3::from(self.normals) / self.lines
    }

    fn verdict(&self, has_scanner: bool) -> u8 {
        let [free, steep] =
            [self.free, self.steep].map(|pair| pair.map(|count| count / self.lines));
        let (flatness, is_large) = (self.mean_normal().length(), self.points >= LEAST_PATCH);
        let is_outside = |side: usize| {
            let (own, other) = (free[side], free[1 - side]);
            let is_solid = other < SHUT && steep[side] > SOLID[0] && own > SOLID[1] * flatness;
            let is_round = flatness < ROUND[0] && other <= ROUND[1] && own > ROUND[2];
            let least_steep = if other > FLOOR[1] { FLOOR[0] } else { ROOF };
            let is_floor = steep[side] > least_steep && steep[1 - side] < SHUT;
            let lead = (self.scanned[side] - self.scanned[1 - side]) / self.lines;
            let by_sky = is_large && (is_solid || is_round || is_floor && !has_scanner);
            if lead.abs() > SCANNED[1] { lead > 0.0 } else { by_sky }
        };
        let (least, most) = (free[0].min(free[1]), free[0].max(free[1]));
        let bits = [
            (LOOKED, true),
            (SETTLED, is_outside(0) || is_outside(1)),
            (TURNED, is_outside(1)),
            (SEALED, is_large && least < SHUT),
            (HIDDEN, is_large && most < BARE),
            (SHEET, least > BARE),
            (LARGE, is_large),
        ];
        bits.into_iter().map(|(bit, is_set)| bit * u8::from(is_set)).sum()
    }
}

pub(super) struct Sky<'a, T: Coordinate> {
    pub(super) task: Task<'a, T>,
    pub(super) scanners: &'a [Scanner],
    pub(super) spans: &'a [f32],
    pub(super) normals: &'a [f32],
}

impl<T: Coordinate> Sky<'_, T> {
    /// The patches that are not settled look, and get some `bits` of their verdicts. They are links straight to their roots, by which the verdicts and the counts are.
    pub(super) fn judge(
        &self,
        cx: &AnyContext,
        patches: &[u32],
        bits: u8,
        verdicts: &mut [u8],
    ) -> Result<AnyArray<Sights>> {
        let Self { task: task @ Task { tree, points, .. }, scanners, spans, normals } = *self;
        let (mut all, mut seen) = (
            cx.scratch().zeros::<Sights>(patches.len())?,
            cx.scratch().zeros::<u8>(patches.len())?,
        );
        let (sights, up) = (all.host_mut(), tree.dimensions - 1);
        patches.iter().for_each(|link| sights[*link as usize / 2].points += 1.0);

        // The bits say that it has looked, that each side is free, that each is steep too, and that each sees the scanner.
        seen.host_mut().par_iter_mut().enumerate().for_each(|(row, seen)| {
            let (origin, len) = (points.point(row), sights[patches[row] as usize / 2].points);
            let [lot, around, height] = lots_of(origin);

            if len < LEAST_TO_LOOK
                || lot * len > LINES
                || verdicts[patches[row] as usize / 2] & SETTLED != 0
            {
                return;
            }
            let z = if tree.dimensions == 3 { 2.0 * height - 1.0 } else { 0.0 };
            let aside = (Vec2::from_angle(TAU * around) * (1.0 - z * z).sqrt()).extend(z);
            let normal = normal_at(normals, tree.dimensions, row);
            let direction = (normal + SCATTER * aside).normalize();
            let (looker, sign) =
                (Looker::new(task, spans, row, normal), [1.0, -1.0][patches[row] as usize % 2]);
            *seen = 1;
            for (side, direction) in [sign * direction, -sign * direction].into_iter().enumerate() {
                if looker.sees_sky(direction) {
                    *seen |= (2 | u8::from(direction[up] > STEEP) << 3) << side;
                }
            }
            let scanner = scanners[member_holding(&tree.offsets, row)];
            let rise = sign * normal.dot(direction_of(scanner.way_from(origin)));
            if scanner.certainty == LIKELY
                && rise.abs() > SCANNED[0]
                && looker.sees_scanner(scanner, 0.0)
            {
                *seen |= 32 << u8::from(rise < 0.0);
            }
        });
        for (row, &seen) in seen.host().iter().enumerate().filter(|(_, seen)| **seen != 0) {
            let (own, sign) =
                (&mut sights[patches[row] as usize / 2], [1.0, -1.0][patches[row] as usize % 2]);
            own.lines += 1.0;
            own.normals =
                (Vec3::from(own.normals) + sign * normal_at(normals, tree.dimensions, row)).into();
            for side in 0..2 {
                own.free[side] += f32::from(seen >> (1 + side) & 1);
                own.steep[side] += f32::from(seen >> (3 + side) & 1);
                own.scanned[side] += f32::from(seen >> (5 + side) & 1);
            }
        }
        for (rows, scanner) in tree.offsets.ranges().zip(scanners) {
            rows.filter(|&row| sights[row].lines > 0.0).for_each(|row| {
                verdicts[row] |= bits & sights[row].verdict(scanner.certainty != 0)
            });
        }
        Ok(all)
    }
}
