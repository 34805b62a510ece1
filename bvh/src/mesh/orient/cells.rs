//! The twin of `cells.cuh`, which gives the reasoning.

use std::{iter, mem};

use cuscratch_kernel::internal::{Forest, ItemSlot};
use glam::DVec3;

use super::cpu::Steps;
use super::{FLAT_VOLUME, HAS_JUNCTION, MOST_IN_FAN};

fn is_fan(edge: ItemSlot) -> bool {
    (3..=MOST_IN_FAN).contains(&edge.count)
}

impl Steps<'_> {
    fn turn_of(&self, corner: usize) -> f64 {
        let [a, b, c] = [0, 1, 2].map(|i| self.faces[corner / 3].rows[(corner + i) % 3]);
        let [low, high, tip] = self.corners_at([a.min(b), a.max(b), c]).map(DVec3::from);
        let (edge, wing) = (high - low, tip - low);
        let across = match edge.x.abs() > edge.z.abs() {
            true => DVec3::new(-edge.y, edge.x, 0.0),
            false => DVec3::new(0.0, -edge.z, edge.y),
        };
        let (x, y) = (wing.dot(across) * edge.length(), wing.dot(edge.cross(across)));
        let share = if x == 0.0 { 0.0 } else { x / (x.abs() + y.abs()) };
        if y < 0.0 { 3.0 + share } else { 1.0 - share }
    }

    /// The slot of a corner's edge, if that is a fan.
    fn fan_of(&self, corner: usize) -> Option<usize> {
        let at = self.faces[corner / 3].edges[corner % 3] as usize;
        self.edges.get(at).is_some_and(|&edge| is_fan(edge)).then_some(at)
    }

    fn join_cells(&mut self, fans: &mut [u32], cells: Forest<'_>) {
        for (corner, next) in fans.iter_mut().enumerate() {
            if let Some(at) = self.fan_of(corner) {
                *next = mem::replace(&mut self.edges[at].bits, corner as u32);
            }
        }
        let side_of = |corner: usize, facing: i32| {
            let way = self.faces[corner / 3].way_along(corner % 3);
            self.forest.root(2 * (corner / 3) + usize::from(way != facing))
        };
        for corner in 0..fans.len() {
            let edge = self.fan_of(corner).map(|at| self.edges[at]);
            let Some(edge) = edge.filter(|edge| edge.bits as usize == corner) else { continue };
            let listed = iter::successors(Some(corner), |&it| fans.get(it).map(|&it| it as usize));
            let mut around =
                Vec::from_iter(listed.take(edge.count as usize).map(|it| (self.turn_of(it), it)));
            around.sort_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
            for (own, next) in around.iter().zip(around.iter().cycle().skip(1)) {
                cells.join(side_of(own.1, 1), side_of(next.1, -1));
            }
        }
    }

    pub(super) fn fill_cells(&mut self, fans: &mut [u32], cells: Forest<'_>, volumes: &mut [f64]) {
        self.join_cells(fans, cells);
        let patches = self.forest;
        let cell_of = |row: usize, side: usize| cells.root(patches.root(2 * row + side));
        self.step(|steps, row, face| {
            let [a, b, c] = steps.corners_at(face.rows).map(DVec3::from);
            let flux = (b - a).cross(c - a) / 2.0;
            let edges = face.edges.map(|at| steps.edges[at as usize]);
            let (front, back) = (cell_of(row, 0), cell_of(row, 1));
            let is_open =
                front == back || edges.into_iter().any(|edge| edge.count != 2 && !is_fan(edge));
            let least = if is_open { f64::NAN } else { FLAT_VOLUME * flux.length().powf(1.5) };
            for (cell, divisor) in [(front, -3.0), (back, 3.0)] {
                let origin = steps.corners_at(steps.faces[cell / 2].rows)[0].as_dvec3();
                volumes[cell] += least + (a - origin).dot(flux) / divisor;
            }
        });
        self.step_by_patch(|steps, row, patch| {
            let [front, back] = [0, 1].map(|side| volumes[cell_of(row, side)]);
            let is_known = front > 0.0 || back > 0.0;
            if is_known && patch.has(HAS_JUNCTION) && steps.summary_of(row).tangles > 0 {
                patch.way = i32::from(back > 0.0) - i32::from(front > 0.0);
            }
        });
    }
}
