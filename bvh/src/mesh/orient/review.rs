//! The twin of `review.cuh`, which gives the reasons for each rule.

use glam::Vec3;
use rayon::prelude::*;

use super::cpu::Steps;
use super::{
    HAS_CLOSED, HAS_FREE_EDGE, IS_INSIDE_OUT, IS_SURPLUS, RAY, REACHES_OUT, REVIEWED_FACES, TIP,
};
use crate::mesh::tree::{Bounds, Disc, Moments, SLACK, flux_of};
use crate::mesh::walk::Walker;

/// The faces whose probes are held at a time.
const FACES_PER_REVIEW: usize = 1 << 14;

/// What is found near one corner of a face.
struct Probe {
    is_inverted: bool,
    is_walled: bool,
    is_buried: bool,
    is_bounding: bool,
    reaches_out: bool,
}

impl Steps<'_> {
    fn is_enclosed(&self, member: usize, from: Vec3) -> bool {
        let (way, first_face, mut sum) =
            (Vec3::from(RAY), self.tree.face_offsets.as_slice()[member], 0.0);
        let opens = |_: &Bounds, disc: &Disc, _: &Moments| {
            let to = Vec3::from(disc.centre) - from;
            to.distance(way * to.dot(way).max(0.0)) <= disc.radius + SLACK * to.length()
        };
        Walker::new(self.tree, member).sweep(opens, |facet| {
            let [a, b, c] = facet.corners().map(|at| at.as_dvec3() - from.as_dvec3());
            let volume = a.dot(b.cross(c));
            let walls = [a.cross(b), b.cross(c), c.cross(a)];
            if walls.into_iter().all(|wall| way.as_dvec3().dot(wall) * volume > 0.0) {
                let patch = &self.patches[self.standing_of(first_face + facet.index as usize).0];
                if patch.faces > 0 && patch.border == 0 {
                    sum += volume.signum();
                }
            }
        });
        sum != 0.0
    }

    /// For a face that is reviewed.
    fn probe(&self, row: usize) -> Option<[Probe; 3]> {
        let summary = self.rim.summaries.host()[self.member_of(row)];
        let patch = (summary.patches > 1).then(|| &self.patches[self.standing_of(row).0])?;
        let is_drawn = self.lot_of(row).is_multiple_of((patch.faces / REVIEWED_FACES + 1).into());
        let corners @ [a, b, c] = self.corners_at(self.tree.corners.host()[row]);
        let flux = flux_of(corners, 3);
        let area = flux.as_dvec3().length() as f32;
        let is_reviewed = summary.flags & IS_INSIDE_OUT != 0 || patch.has(IS_SURPLUS);
        let walker = Walker::new(self.tree, self.member_of(row));
        let near = |corner: Vec3| {
            let point = corner * 0.85 + (a + b + c) * 0.05;
            let step = flux * (point.abs().max_element().max(area.sqrt()) * SLACK / area);
            let front = walker.winding_number(point + step);
            let back =
                if patch.has(IS_SURPLUS) { walker.winding_number(point - step) } else { 0.0 };
            let of_rest = (front + back) / 2.0;
            let is_solid = front * back > 0.0 && front.abs().min(back.abs()) > 0.4;
            let (tip, is_enclosed) =
                (corner.lerp(point, TIP), |at| self.is_enclosed(self.member_of(row), at));
            let may_be_loose = patch.has(HAS_FREE_EDGE) && summary.flags & HAS_CLOSED != 0;
            Probe {
                is_inverted: front < -0.5,
                is_walled: is_solid && (of_rest - of_rest.round()).abs() < 0.25,
                is_buried: may_be_loose && (is_enclosed(tip + step) || is_enclosed(tip - step)),
                is_bounding: front.abs().min((front + 1.0).abs()) < 0.25,
                reaches_out: may_be_loose && !is_enclosed(2.0 * corner - tip),
            }
        };
        (is_drawn && is_reviewed && area > 1e-30).then(|| corners.map(near))
    }

    /// Whether it has changed a patch.
    pub(super) fn review(&mut self) -> bool {
        for first in (0..self.faces.len()).step_by(FACES_PER_REVIEW) {
            let rows = (first..self.faces.len().min(first + FACES_PER_REVIEW)).into_par_iter();
            let found: Vec<_> = rows.filter_map(|row| Some((row, self.probe(row)?))).collect();
            for (row, probes) in found {
                let patch = self.standing_of(row).0;
                let patch = &mut self.patches[patch];
                for probe in probes {
                    patch.probes += 1;
                    patch.inverted += u32::from(probe.is_inverted);
                    patch.walled += u32::from(probe.is_walled);
                    patch.buried += u32::from(probe.is_buried);
                    patch.bounding += u32::from(probe.is_bounding);
                    patch.flags |= if probe.reaches_out { REACHES_OUT } else { 0 };
                }
            }
        }
        let mut has_changed = false;
        self.step_by_patch(|steps, row, patch| {
            let least_inverted = match (patch.has(IS_INSIDE_OUT), patch.has(HAS_FREE_EDGE)) {
                (false, _) => patch.probes,
                (true, true) => patch.probes.div_ceil(4),
                (true, false) => 1,
            };
            let turns = steps.summary_of(row).flags & IS_INSIDE_OUT != 0
                && patch.inverted >= least_inverted;
            let is_cavity = !patch.has(REACHES_OUT) && 3 * patch.bounding >= patch.probes;
            let is_loose = patch.buried == patch.probes && !is_cavity;
            let leaves = patch.walled == patch.probes || is_loose;
            if patch.probes > 0 && (turns || leaves) {
                patch.way = if leaves { 0 } else { -patch.way };
                has_changed = true;
            }
        });
        has_changed
    }
}
