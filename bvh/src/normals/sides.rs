//! Choosing the side of each *part*, which is a tree of the forest. This is the twin of `sides.cuh`.
//!
//! Over a closed surface, outward normals point away from any centre on the whole, so a part's points vote by that. A closed part that
//! lies within an odd number of others is the wall of a cavity, and is turned back. That number is the others' winding number at its
//! root, to which each of their points adds the angle of the area that it stands for.

use std::f32::consts::PI;
use std::ops::Range;

use cuscratch_alloc::{AnyContext, Result};
use glam::{DVec3, Vec3};
use rayon::prelude::*;

use super::Task;
use super::cpu::{direction_of, length_of, normal_at, offset};
use crate::AnyArray;
use crate::real::Coordinate;

/// A point votes by how far its normal points away from its part's centre, and along this. In 2-D, y is up.
const UP: [f32; 3] = [0.0025, 0.025, 0.25];
/// A part whose mean normal rises or falls more than this is terrain, and faces up even if it is a valley.
pub(super) const TERRAIN: f32 = 0.6;
/// A part is closed if its mean normal, by area, is shorter than this: the first to be a cavity, which may have few points, and the second to hold one.
pub(super) const MOST_LEAK: [f32; 2] = [0.1, 0.025];

/// Sure edges alone may already make a whole object: a part of at least so many points, that is closed as a cavity is, and whose
/// centre lies within the radius of no larger such part, closed or not. Two objects are never joined, even if they touch.
pub(super) const LEAST_OBJECT: f32 = 100.0;

/// [`UP`] for points of so many dimensions.
pub(super) fn up_in(dimensions: usize) -> [f32; 3] {
    if dimensions == 3 { UP } else { [UP[1], UP[2], 0.0] }
}

/// The winding number for an angle of 1, where areas are counted in squared spans.
pub(super) fn turns_per_angle(dimensions: usize, k: usize) -> f32 {
    (if dimensions == 3 { 9.0 / 16.0 } else { 2.0 / PI }) / (k - 1) as f32
}

/// Places count from its root, and normals are on the root's side.
#[derive(Clone, Copy, Default)]
struct Part {
    root: usize,
    places: DVec3,
    count: f64,
    vote: f64,
    height: f64,
    flux: DVec3,
    area: f64,
    radius: f32,
    is_cavity: bool,
}

impl Part {
    fn centre(&self) -> Vec3 {
        (self.places / self.count).as_vec3()
    }

    fn faces_inward(&self) -> bool {
        let is_terrain = self.height.abs() > f64::from(TERRAIN) * self.count;
        (if is_terrain { self.height } else { self.vote }) < 0.0
    }

    fn is_closed(&self, most_leak: f32) -> bool {
        self.flux.length() < f64::from(most_leak) * self.area
    }
}

fn sign_of(is_turned: bool) -> f32 {
    if is_turned { -1.0 } else { 1.0 }
}

/// The trees so far. Each link leads straight to a root. A point's *span* is the mean distance of its neighbours.
pub(super) struct Trees<'a, T: Coordinate> {
    task: Task<'a, T>,
    links: &'a [u32],
    spans: &'a [f32],
    /// The rows, by their roots.
    order: AnyArray<u32>,
}

impl<'a, T: Coordinate> Trees<'a, T> {
    pub(super) fn new(
        cx: &AnyContext,
        task: Task<'a, T>,
        links: &'a [u32],
        spans: &'a [f32],
    ) -> Result<Self> {
        let mut order = cx.scratch().zeros::<u32>(links.len())?;
        order.host_mut().iter_mut().zip(0..).for_each(|(place, row)| *place = row);
        order.host_mut().par_sort_unstable_by_key(|&row| (links[row as usize] / 2, row));
        Ok(Self { task, links, spans, order })
    }

    fn way(&self, from: usize, to: usize) -> Vec3 {
        offset(self.task.points.point(from), self.task.points.point(to))
    }

    fn area_of(&self, length: f32) -> f32 {
        length.powi(self.task.tree.dimensions as i32 - 1)
    }

    fn normal(&self, normals: &[f32], row: usize) -> Vec3 {
        normal_at(normals, self.task.tree.dimensions, row) * sign_of(self.links[row] % 2 == 1)
    }

    /// Each with its rows.
    fn parts_of(&self, member: Range<usize>, normals: &[f32]) -> Vec<(Part, &[u32])> {
        let (dimensions, root_of) =
            (self.task.tree.dimensions, |row: u32| self.links[row as usize] as usize / 2);
        let groups = self.order.host()[member].chunk_by(|&a, &b| root_of(a) == root_of(b));
        Vec::from_iter(groups.map(|rows| {
            let (root, each) = (root_of(rows[0]), || rows.iter().map(|&row| row as usize));
            let places = each().map(|row| self.way(root, row).as_dvec3()).sum();
            let mut part = Part { root, places, count: rows.len() as f64, ..Part::default() };
            for row in each() {
                let (away, normal) =
                    (self.way(root, row) - part.centre(), self.normal(normals, row));
                let area = self.area_of(self.spans[row] / self.spans[root]);
                part.vote +=
                    f64::from(normal.dot(direction_of(away) + Vec3::from(up_in(dimensions))));
                part.height += f64::from(normal[dimensions - 1]);
                part.flux += (normal * area).as_dvec3();
                part.area += f64::from(area);
                part.radius = part.radius.max(length_of(away));
            }
            (part, rows)
        }))
    }

    /// Whether `outer` is the larger, and has this place of `inner` within its radius.
    fn may_hold(&self, outer: &Part, inner: &Part, place: Vec3) -> bool {
        inner.radius < outer.radius
            && length_of(self.way(outer.root, inner.root) + place - outer.centre()) < outer.radius
    }

    /// It marks their roots.
    pub(super) fn find_objects(&self, normals: &[f32], is_object: &mut [u8]) {
        for member in self.task.tree.offsets.ranges() {
            let mut large = self.parts_of(member, normals);
            large.retain(|(part, _)| part.count >= LEAST_OBJECT.into());
            for (part, _) in large.iter().filter(|(part, _)| part.is_closed(MOST_LEAK[0])) {
                is_object[part.root] = u8::from(
                    !large.iter().any(|(outer, _)| self.may_hold(outer, part, part.centre())),
                );
            }
        }
    }

    pub(super) fn turn_outward(&self, normals: &mut [f32]) {
        let Task { tree, options, .. } = self.task;
        for member in tree.offsets.ranges() {
            let mut parts = self.parts_of(member, normals);
            let closed = Vec::from_iter(
                parts.iter().copied().filter(|(part, _)| part.is_closed(MOST_LEAK[1])),
            );
            parts.par_iter_mut().filter(|(part, _)| part.is_closed(MOST_LEAK[0])).for_each(
                |(inner, _)| {
                    let holders =
                        closed.iter().filter(|(outer, _)| self.may_hold(outer, inner, Vec3::ZERO));
                    let angles = holders.flat_map(|(outer, rows)| {
                        rows.iter().map(|&row| row as usize).map(|row| {
                            let away = self.way(inner.root, row);
                            let angle = self.normal(normals, row).dot(direction_of(away))
                                * self.area_of(self.spans[row] / length_of(away));
                            f64::from(angle * sign_of(outer.faces_inward()))
                        })
                    });
                    let winding =
                        angles.sum::<f64>() as f32 * turns_per_angle(tree.dimensions, options.k);
                    inner.is_cavity = winding.round() as u32 % 2 == 1;
                },
            );
            for (part, rows) in parts {
                for row in rows.iter().map(|&row| row as usize) {
                    let sign =
                        sign_of((self.links[row] % 2 == 1) ^ part.faces_inward() ^ part.is_cavity);
                    normals[row * tree.dimensions..][..tree.dimensions]
                        .iter_mut()
                        .for_each(|c| *c *= sign);
                }
            }
        }
    }
}
