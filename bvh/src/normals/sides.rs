//! Choosing the side of each tree that the sky has not settled, and of each *part*, which is all the trees that touch. This is the twin of `sides.cuh`.
//!
//! Over a closed surface, outward normals point away from any centre on the whole, so a tree's points vote by that. On an open one
//! the vertical does not count, or what stands on a floor would turn that down.
//!
//! A closed part that lies within an odd number of others is the wall of a cavity, and is turned back. That number is the others' winding number at its
//! root, to which each of their points adds the angle of the area that it stands for. An open part adds only its sealed patches, such as a body on its floor.

use std::f32::consts::PI;

use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::sort_pairs;
use glam::{DMat3, DVec3, Vec3};
use rayon::prelude::*;

use super::Task;
use super::cpu::{direction_of, length_of, normal_at, offset, turn};
use super::sky::{LEAST_PATCH, SETTLED, TURNED};
use crate::members::member_holding;
use crate::real::Coordinate;
use crate::tree::narrow;
use crate::{AnyArray, blank};

/// A point votes by how far its normal points away from its part's centre, and along this. In 2-D, y is up.
const UP: [f32; 3] = [0.0025, 0.025, 0.25];
/// A part whose mean normal rises or falls more than this is terrain, and faces up even if it is a valley.
pub(super) const TERRAIN: f32 = 0.6;
/// A part is closed if its mean normal, by area, is shorter than this: the first to be a solid or a cavity, which may have few points, and the second to hold one.
pub(super) const MOST_LEAK: [f32; 2] = [0.1, 0.025];

/// [`UP`] for points of so many dimensions.
pub(super) fn up_in(dimensions: usize) -> [f32; 3] {
    if dimensions == 3 { UP } else { [UP[1], UP[2], 0.0] }
}

/// The winding number for an angle of 1, where areas are counted in squared spans.
pub(super) fn turns_per_angle(dimensions: usize, k: usize) -> f32 {
    (if dimensions == 3 { 9.0 / 16.0 } else { 2.0 / PI }) / (k - 1) as f32
}

/// From a length to an area, which in 2-D is a length.
pub(super) fn area_of(dimensions: usize, length: f32) -> f32 {
    if dimensions == 3 { length * length } else { length }
}

/// Places count from its root, and normals are on the root's side.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Part {
    root: usize,
    /// Where its rows start in their order.
    start: usize,
    places: DVec3,
    count: f64,
    /// Across the vertical, and along it.
    votes: [f64; 2],
    height: f64,
    flux: DVec3,
    area: f64,
    /// By area, each normal times its place from the centre.
    moment: DMat3,
    radius: f64,
}

impl Part {
    fn centre(&self) -> Vec3 {
        (self.places / self.count).as_vec3()
    }

    fn faces_inward(&self) -> bool {
        let is_terrain = self.height.abs() > f64::from(TERRAIN) * self.count;
        let vote = self.votes[0] + if self.is_closed(MOST_LEAK[0]) { self.votes[1] } else { 0.0 };
        (if is_terrain { self.height } else { vote }) < 0.0
    }

    pub(super) fn is_closed(&self, most_leak: f32) -> bool {
        self.flux.length() < f64::from(most_leak) * self.area
    }

    /// Openings that face each other, as a tube's do, leave no flux. But only a closed surface has the same moment along every axis.
    fn is_tight(&self, dimensions: usize) -> bool {
        let even = self.moment.diagonal().element_sum() / dimensions as f64;
        let axes = DVec3::new(1.0, 1.0, (dimensions - 2) as f64);
        let uneven =
            (self.moment + self.moment.transpose()) / 2.0 - DMat3::from_diagonal(even * axes);
        let size = uneven.to_cols_array().iter().map(|it| it * it).sum::<f64>().sqrt();
        self.is_closed(MOST_LEAK[1]) && size < f64::from(MOST_LEAK[1]) * self.area * self.radius
    }
}

/// The trees so far. Each link leads straight to a root. A point's *span* is the mean distance of its neighbours.
pub(super) struct Trees<'a, T: Coordinate> {
    pub(super) task: Task<'a, T>,
    links: &'a [u32],
    pub(super) spans: &'a [f32],
    /// The rows, by their roots, and then in the order of the task's tree.
    order: AnyArray<u32>,
}

impl<'a, T: Coordinate> Trees<'a, T> {
    pub(super) fn new(
        cx: &AnyContext,
        task: Task<'a, T>,
        links: &'a [u32],
        spans: &'a [f32],
    ) -> Result<Self> {
        let (mut roots, mut order) =
            (blank(cx.scratch(), links.len())?, blank(cx.scratch(), links.len())?);
        for places in task.tree.offsets.ranges() {
            for at in places.clone() {
                let row = places.start as u32 + narrow(task.tree.packed.host()[at].index);
                (roots.host_mut()[at], order.host_mut()[at]) = (links[row as usize] / 2, row);
            }
        }
        sort_pairs(cx.scratch(), &mut roots, &mut order, links.len().ilog2() + 1)?;
        Ok(Self { task, links, spans, order })
    }

    fn way(&self, from: usize, to: usize) -> Vec3 {
        offset(self.task.points.point(from), self.task.points.point(to))
    }

    pub(super) fn rows_of(&self, part: &Part) -> &[u32] {
        &self.order.host()[part.start..][..part.count as usize]
    }

    fn each_row(&self, part: &Part) -> impl Iterator<Item = usize> + use<'_, T> {
        self.rows_of(part).iter().map(|&row| row as usize)
    }

    /// Each member's are together.
    pub(super) fn parts(&self, cx: &AnyContext, normals: &[f32]) -> Result<AnyArray<Part>> {
        let (dimensions, root_of) =
            (self.task.tree.dimensions, |row: u32| self.links[row as usize] as usize / 2);
        let groups = self.order.host().chunk_by(|&a, &b| root_of(a) == root_of(b));
        let (mut parts, mut start) = (cx.scratch().zeros::<Part>(groups.clone().count())?, 0);
        for (part, rows) in parts.host_mut().iter_mut().zip(groups) {
            let root = root_of(rows[0]);
            (part.root, part.start, part.count) = (root, start, rows.len() as f64);
            start += rows.len();
            part.places = self.each_row(part).map(|row| self.way(root, row).as_dvec3()).sum();
            for row in self.each_row(part) {
                let away = self.way(root, row) - part.centre();
                let normal = normal_at(normals, dimensions, row)
                    * if self.links[row] % 2 == 1 { -1.0 } else { 1.0 };
                let area = area_of(dimensions, self.spans[row] / self.spans[root]);
                let (flux, direction) = ((normal * area).as_dvec3(), direction_of(away));
                let vertical = normal[dimensions - 1] * direction[dimensions - 1];
                part.votes[0] +=
                    f64::from(normal.dot(direction + Vec3::from(up_in(dimensions))) - vertical);
                part.votes[1] += f64::from(vertical);
                part.height += f64::from(normal[dimensions - 1]);
                part.flux += flux;
                part.area += f64::from(area);
                let [x, y, z] = away.to_array().map(|c| flux * f64::from(c));
                part.moment += DMat3::from_cols(x, y, z);
                part.radius = part.radius.max(length_of(away).into());
            }
        }
        Ok(parts)
    }

    pub(super) fn turn_outward(&self, trees: &[Part], verdicts: &[u8], normals: &mut [f32]) {
        for tree in trees {
            let verdict = verdicts[tree.root];
            let is_inward =
                if verdict & SETTLED == 0 { tree.faces_inward() } else { verdict & TURNED != 0 };
            for row in self.each_row(tree).filter(|&row| self.links[row] % 2 != is_inward.into()) {
                turn(normals, self.task.tree.dimensions, row);
            }
        }
    }

    /// Whether `outer` is the larger, and has the root of `inner` within its radius.
    fn may_hold(&self, outer: &Part, inner: &Part) -> bool {
        let away = length_of(self.way(outer.root, inner.root) - outer.centre());
        inner.radius < outer.radius && f64::from(away) < outer.radius
    }

    fn is_cavity(
        &self,
        inner: &Part,
        holders: &[Part],
        is_sealed: impl Fn(usize) -> bool,
        normals: &[f32],
    ) -> bool {
        let (Task { tree, options, .. }, is_sealed) = (self.task, &is_sealed);
        let walls = holders.iter().filter(|outer| self.may_hold(outer, inner)).flat_map(|outer| {
            let is_tight = outer.is_tight(tree.dimensions);
            self.each_row(outer).filter(move |&row| is_tight || is_sealed(row))
        });
        let angles = walls.map(|row| {
            let away = self.way(inner.root, row);
            let facing = normal_at(normals, tree.dimensions, row).dot(direction_of(away));
            f64::from(facing * area_of(tree.dimensions, self.spans[row] / length_of(away)))
        });
        let winding = angles.sum::<f64>() as f32 * turns_per_angle(tree.dimensions, options.k);
        winding.round() as u32 % 2 == 1
    }

    /// Each part must face outward.
    pub(super) fn turn_cavities(
        &self,
        cx: &AnyContext,
        parts: &mut [Part],
        is_sealed: impl Fn(usize) -> bool + Sync,
        normals: &mut [f32],
    ) -> Result<()> {
        let Task { tree, .. } = self.task;
        let mut marks = blank::<u8>(cx.scratch(), parts.len())?;
        let member_of = |part: &Part| member_holding(&tree.offsets, part.root);
        let is_holder =
            |part: &Part| part.is_tight(tree.dimensions) || part.count >= LEAST_PATCH.into();
        for parts in parts.chunk_by_mut(|a, b| member_of(a) == member_of(b)) {
            parts.sort_unstable_by_key(|part| (!is_holder(part), part.root));
            let holders = &parts[..parts.partition_point(is_holder)];
            parts.par_iter().zip(marks.host_mut()).for_each(|(part, mark)| {
                *mark = u8::from(
                    part.is_closed(MOST_LEAK[0])
                        && self.is_cavity(part, holders, &is_sealed, normals),
                );
            });
            for (part, _) in parts.iter().zip(marks.host()).filter(|(_, mark)| **mark != 0) {
                self.each_row(part).for_each(|row| turn(normals, tree.dimensions, row));
            }
        }
        Ok(())
    }
}
