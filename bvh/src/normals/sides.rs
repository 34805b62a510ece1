//! Choosing the side of each *part*, which is a tree of the forest. This is the twin of `sides.cuh`.
//!
//! Over a closed surface, outward normals point away from any centre on the whole, so a part's points vote by that. A closed part that
//! lies within an odd number of others is the wall of a cavity, and is turned back. That number is the others' winding number at its
//! root, to which each of their points adds the angle of the area that it stands for.

use std::f32::consts::PI;

use cuscratch_alloc::{AnyContext, Result};
use glam::{DVec3, Vec3};
use rayon::prelude::*;

use super::Task;
use super::cpu::{direction_of, length_of, normal_at, offset};
use crate::real::Coordinate;

/// A point votes by how far its normal points away from its part's centre, and along this. In 2-D, y is up.
const UP: [f32; 3] = [0.0025, 0.025, 0.25];
/// A part whose mean normal rises or falls more than this is terrain, and faces up even if it is a valley.
pub(super) const TERRAIN: f32 = 0.6;
/// A part is closed if its mean normal, by area, is shorter than this: the first to be a cavity, which may have few points, and the second to hold one.
pub(super) const MOST_LEAK: [f32; 2] = [0.1, 0.025];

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

/// Each link leads straight to a root. A point's *span* is the mean distance of its neighbours.
pub(super) fn choose<T: Coordinate>(
    cx: &AnyContext,
    Task { tree, points, options }: Task<'_, T>,
    links: &[u32],
    spans: &[f32],
    normals: &mut [f32],
) -> Result<()> {
    let (dimensions, root_of) = (tree.dimensions, |row: usize| links[row] as usize / 2);
    let way = |from: usize, to: usize| offset(points.point(from), points.point(to));
    let area_of = |length: f32| length.powi(dimensions as i32 - 1);
    let mut order = cx.scratch().zeros::<u32>(points.len())?;
    order.host_mut().iter_mut().zip(0..).for_each(|(place, row)| *place = row);
    order.host_mut().par_sort_unstable_by_key(|&row| (root_of(row as usize), row));

    for member in tree.offsets.ranges() {
        let normal =
            |row: usize| normal_at(normals, dimensions, row) * sign_of(links[row] % 2 == 1);
        let groups =
            order.host()[member].chunk_by(|&a, &b| root_of(a as usize) == root_of(b as usize));
        let mut parts = Vec::from_iter(groups.map(|rows| {
            let each = || rows.iter().map(|&row| row as usize);
            let root = root_of(rows[0] as usize);
            let places = each().map(|row| way(root, row).as_dvec3()).sum();
            let mut part = Part { root, places, count: rows.len() as f64, ..Part::default() };
            for row in each() {
                let (away, area) =
                    (way(root, row) - part.centre(), area_of(spans[row] / spans[root]));
                part.vote +=
                    f64::from(normal(row).dot(direction_of(away) + Vec3::from(up_in(dimensions))));
                part.height += f64::from(normal(row)[dimensions - 1]);
                part.flux += (normal(row) * area).as_dvec3();
                part.area += f64::from(area);
                part.radius = part.radius.max(length_of(away));
            }
            (part, rows)
        }));

        let closed =
            Vec::from_iter(parts.iter().copied().filter(|(part, _)| part.is_closed(MOST_LEAK[1])));
        parts.par_iter_mut().filter(|(part, _)| part.is_closed(MOST_LEAK[0])).for_each(
            |(inner, _)| {
                let holders = closed.iter().filter(|(outer, _)| {
                    inner.radius < outer.radius
                        && length_of(way(outer.root, inner.root) - outer.centre()) < outer.radius
                });
                let angles = holders.flat_map(|(outer, rows)| {
                    rows.iter().map(|&row| row as usize).map(|row| {
                        let away = way(inner.root, row);
                        let angle = normal(row).dot(direction_of(away))
                            * area_of(spans[row] / length_of(away));
                        f64::from(angle * sign_of(outer.faces_inward()))
                    })
                });
                let winding = angles.sum::<f64>() as f32 * turns_per_angle(dimensions, options.k);
                inner.is_cavity = winding.round() as u32 % 2 == 1;
            },
        );

        for (part, rows) in parts {
            for row in rows.iter().map(|&row| row as usize) {
                let sign = sign_of((links[row] % 2 == 1) ^ part.faces_inward() ^ part.is_cavity);
                normals[row * dimensions..][..dimensions].iter_mut().for_each(|c| *c *= sign);
            }
        }
    }
    Ok(())
}
