//! The twin of `cells.cuh`, which gives the reasoning.

use std::{iter, mem};

use cuscratch_kernel::internal::{Forest, ItemSlot};
use glam::DVec3;

use super::cpu::Steps;
use super::{FACES_TANGLE, FLAT_VOLUME, HAS_JUNCTION, MOST_IN_FAN, QUARTER_TURN, RAY};

fn is_fan(edge: ItemSlot) -> bool {
    (3..=MOST_IN_FAN).contains(&edge.count)
}

impl Steps<'_> {
    fn turn_of(&self, corner: usize) -> [u32; 2] {
        let [a, b, c] = [0, 1, 2].map(|i| self.faces[corner / 3].rows[(corner + i) % 3]);
        let [low, high, tip] = self.corners_at([a.min(b), a.max(b), c]).map(DVec3::from);
        let (edge, wing) = (high - low, tip - low);
        let across = match edge.x.abs() > edge.z.abs() {
            true => DVec3::new(-edge.y, edge.x, 0.0),
            false => DVec3::new(0.0, -edge.z, edge.y),
        };
        let (x, y) = (wing.dot(across) * edge.length(), wing.dot(edge.cross(across)));
        let share = if x == 0.0 { 0.0 } else { x / (x.abs() + y.abs()) };
        let quarters = if y < 0.0 { 3.0 + share } else { 1.0 - share };
        let angle = (quarters * f64::from(QUARTER_TURN)).round_ties_even() as u32;
        let patch = self.standing_of(corner / 3).0 as u32;
        let rises = edge.cross(wing).dot(RAY.map(f64::from).into()) > 0.0;
        [angle % (4 * QUARTER_TURN), if rises { patch } else { !patch }]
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
            around.sort_unstable();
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
                if edges.into_iter().any(|edge| edge.count > 2 && edge.sum != 0) {
                    steps.patches[cell / 2].flags |= FACES_TANGLE << (cell % 2);
                }
            }
        });
        self.step_by_patch(|steps, row, patch| {
            let sides = [0, 1].map(|side| cell_of(row, side));
            let is_tangled = |cell: usize| steps.patches[cell / 2].has(FACES_TANGLE << (cell % 2));
            let [front, back] = sides.map(|cell| volumes[cell] > 0.0);
            let is_known = if front == back { back } else { sides.into_iter().any(is_tangled) };
            if is_known && patch.has(HAS_JUNCTION) && steps.summary_of(row).tangles > 0 {
                patch.way = i32::from(back) - i32::from(front);
            }
        });
    }
}
