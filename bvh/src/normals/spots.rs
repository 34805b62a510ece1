//! A sample of a cloud, and the place from which it looks most even. This is the twin of `spots.cuh`.
//!
//! A scanner takes its points at even angles, so their spacing grows with their distance from it, and with their slant. Two measures show that.
//! The gap to the nearest point is sharp, but only while the scanner's lattice is whole. The area that a point stands for also holds for a random choice of points.

use glam::{Vec2, Vec3, Vec3A};
use rayon::prelude::*;

use super::cpu::{length_of, normal_at, offset};
use super::forest::Weighed;
use super::look::lots_from;
use super::{Fitted, NO_EDGE, Task};
use crate::real::Coordinate;
use crate::tree::narrow;

pub(super) const SPOTS: usize = 512;
/// A spot without an edge to its nearest, as a hidden copy is, is drawn again, up to so often.
pub(super) const DRAWS: usize = 64;
/// 2 to the 32, over the golden ratio. Its multiples cover the tree's order evenly.
pub(super) const STRIDE: u32 = 0x9e37_79b9;
/// Each spot is compared with the one so many before it, which one lane of a warp has too.
const APART: usize = 32;
/// A view whose mean direction is longer than this is a camera's, whose pixels are even on a plane.
pub(super) const NARROW: f32 = 0.75;
/// A smaller cosine, with a normal or with a camera's axis, counts as these.
pub(super) const LEAST_COSINES: [f32; 2] = [0.15, 0.3];
/// So many searches each try one random step in each round. Steps start at the first length, and shrink by the second.
const SEARCHES: usize = SPOTS / APART;
pub(super) const ROUNDS: usize = 48;
pub(super) const STEPS: [f32; 2] = [1.5, 0.944];
/// After so many rounds, twice as many searches go on from the best that any of them has. One alone often ends on the wrong side.
pub(super) const ROUNDS_APART: usize = 8;
/// From further off, perspective does not show.
pub(super) const FARTHEST: f32 = 16.0;

pub(super) struct Spot {
    pub(super) row: usize,
    pub(super) place: Vec3A,
    pub(super) normal: Vec3A,
    /// The way to its nearest neighbour.
    pub(super) nearest: Vec3A,
    pub(super) span: f32,
    /// From the scanner, once that is placed.
    pub(super) is_in_sight: bool,
}

impl Spot {
    pub(super) fn facing(&self, eye: Vec3A) -> f32 {
        self.normal.dot((self.place - eye).normalize_or_zero()).abs()
    }

    /// The one of its two normals that faces a place.
    pub(super) fn normal_to(&self, eye: Vec3A) -> Vec3A {
        self.normal * self.normal.dot(eye - self.place).signum()
    }
}

/// Places count from the spots' centre, and all lengths in their mean distance from that.
pub(super) struct Spots {
    pub(super) all: Vec<Spot>,
    /// From the member's first row.
    pub(super) centre: Vec3A,
    pub(super) unit: f32,
    dimensions: usize,
}

impl Spots {
    /// A member with too few distinct points has none.
    pub(super) fn of<T: Coordinate>(
        task: Task<'_, T>,
        fitted: &Fitted,
        weighed: &Weighed,
        member: usize,
    ) -> Option<Self> {
        let (Task { tree, points, options }, ends) = (task, task.tree.offsets.as_slice());
        let (first, len) =
            (ends[member], Some(ends[member + 1] - ends[member]).filter(|&len| len >= SPOTS)?);
        let drawn = |draw: usize| {
            let at = (u64::from((draw as u32).wrapping_mul(STRIDE)) * len as u64) >> 32;
            let row = first + narrow(tree.packed.host()[first + at as usize].index) as usize;
            let edge = row * options.k + 1;
            let nearest = fitted.neighbors.host()[edge];
            (nearest != NO_EDGE && weighed.doubts.host()[edge] != NO_EDGE).then(|| Spot {
                row,
                place: offset(points.point(first), points.point(row)).into(),
                normal: normal_at(fitted.normals.host(), tree.dimensions, row).into(),
                nearest: offset(points.point(row), points.point(nearest as usize)).into(),
                span: weighed.spans.host()[row],
                is_in_sight: false,
            })
        };
        let all = (0..SPOTS).map(|spot| (0..DRAWS).find_map(|again| drawn(spot + SPOTS * again)));
        let mut spots = Self {
            all: all.collect::<Option<_>>()?,
            centre: Vec3A::ZERO,
            unit: 1.0,
            dimensions: tree.dimensions,
        };
        let centre = spots.mean(|spot| spot.place);
        let unit = spots.mean(|spot| length_of(Vec3::from(spot.place - centre)));
        for spot in &mut spots.all {
            (spot.place, spot.nearest, spot.span) =
                ((spot.place - centre) / unit, spot.nearest / unit, spot.span / unit);
        }
        Some(Self { centre, unit, ..spots })
    }

    pub(super) fn mean<V: std::iter::Sum + std::ops::Div<f32, Output = V>>(
        &self,
        of: impl Fn(&Spot) -> V,
    ) -> V {
        self.all.iter().map(of).sum::<V>() / SPOTS as f32
    }

    pub(super) fn mean_direction(&self, eye: Vec3A) -> Vec3A {
        self.mean(|spot| (spot.place - eye).normalize_or_zero())
    }

    pub(super) fn is_narrow(&self, eye: Vec3A) -> bool {
        self.mean_direction(eye).length() > NARROW
    }

    /// The spread of their gaps and areas: as they are, or as they look from a place. Those that are not wanted add the same to both.
    pub(super) fn unevenness(&self, eye: Option<Vec3A>, is_wanted: impl Fn(&Spot) -> bool) -> Vec2 {
        let (axis, narrowness) =
            eye.map_or(Vec3A::ZERO, |eye| self.mean_direction(eye)).normalize_and_length();
        let sizes_of = |spot: &Spot| {
            let Some(eye) = eye else {
                return Vec2::new(spot.nearest.length_squared(), spot.span * spot.span);
            };
            let (way, range) = (spot.place - eye).normalize_and_length();
            let facing = way.dot(spot.normal).abs().max(LEAST_COSINES[0]);
            let central =
                if narrowness > NARROW { way.dot(axis).max(LEAST_COSINES[1]) } else { 1.0 };
            let area =
                spot.span * spot.span * facing * if self.dimensions == 3 { 1.0 } else { facing };
            Vec2::new(way.cross(spot.nearest).length_squared(), area)
                / (range * range * central.powi(3))
        };
        self.spread(|spot| if is_wanted(spot) { sizes_of(spot) } else { Vec2::ZERO })
    }

    /// How much each of two sizes differs among the spots, from 0 to 1.
    pub(super) fn spread(&self, of: impl Fn(&Spot) -> Vec2) -> Vec2 {
        let all: [Vec2; SPOTS] = std::array::from_fn(|at| of(&self.all[at]));
        let shares =
            all.iter().zip(&all[APART..]).map(|(a, b)| (a - b).abs() / (a + b + f32::MIN_POSITIVE));
        shares.sum::<Vec2>() / (SPOTS - APART) as f32
    }

    pub(super) fn misfit(&self, eye: Vec3A) -> f32 {
        self.unevenness(Some(eye), |_| true).element_sum()
    }

    /// Each of its coordinates is from -1 to 1.
    pub(super) fn random_way(&self, key: u64) -> Vec3A {
        (2.0 * Vec3A::from(lots_from(key)) - 1.0)
            * Vec3A::new(1.0, 1.0, self.dimensions as f32 - 2.0)
    }

    /// The place with the least misfit that is found.
    pub(super) fn search(&self) -> Vec3A {
        let (mut searches, mut step) = ([(f32::INFINITY, Vec3A::ZERO); SEARCHES], STEPS[0]);
        for round in 0..ROUNDS {
            searches.par_iter_mut().enumerate().for_each(|(search, (least, best))| {
                let key = 2 * (round * SEARCHES + search + 1) as u64;
                let eye = *best
                    + self.random_way(key) * (lots_from(key + 1)[0] * step * (1.0 + best.length()));
                let misfit = self.misfit(eye);
                if misfit < *least && eye.length() < FARTHEST {
                    (*least, *best) = (misfit, eye);
                }
            });
            for group in searches.chunks_mut(1 << (round / ROUNDS_APART)) {
                group.fill(
                    group
                        .iter()
                        .fold(group[0], |best, &other| if other.0 < best.0 { other } else { best }),
                );
            }
            step *= STEPS[1];
        }
        searches[0].1
    }
}
