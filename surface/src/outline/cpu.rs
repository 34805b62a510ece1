//! The twin of `measure.cu`, which gives the reasons.

use cuscratch_bvh::internal::Contact;
use glam::{IVec3, Vec3};
use rayon::prelude::*;

use super::{BESIDE_RIM, EDGE_TOLERANCE, Job, Measured, Outline, radius_of};
use crate::Coord;
use crate::faces::normal_of;
use crate::marching::{Cut, Cuts};
use crate::signed::LEAST_DISTANCE;

pub(super) fn find_open(cuts: &Cuts) -> Vec<u32> {
    let members = cuts.cut_offsets.ranges().map(|rows| &cuts.cuts.host()[rows]);
    members.map(|own| own.par_iter().any(Cut::is_on_rim).into()).collect()
}

impl Outline {
    fn is_beside_rim(&self, member: usize, contact: &Contact, point: Vec3) -> bool {
        let row = self.triangle_offsets.as_slice()[member] + contact.facet.index as usize;
        let ends = &self.cuts.cut_offsets.as_slice()[member..];
        let cuts = &self.cuts.cuts.host()[ends[0]..ends[1]];
        let is_on_rim = |corner: usize| {
            cuts.get(self.triangles.host()[row][corner] as usize).is_some_and(Cut::is_on_rim)
        };
        let aside = (point - contact.point).reject_from_normalized(normal_of(&contact.facet));
        (0..3).all(|corner| contact.weights[corner] < 1e-3 || is_on_rim(corner))
            && aside.length() > BESIDE_RIM
    }
}

impl Job<'_> {
    /// In voxels, less the shift, if the cell is wanted.
    fn measure(&self, member: usize, cell: Coord) -> Option<f32> {
        let (shell, faces, radius) =
            (self.shells[member], &self.outline.faces, radius_of(self.log2));
        let width = f64::from(1u32 << self.log2);
        let centre = IVec3::from(cell).as_dvec3() * width + (width - 1.0) / 2.0;
        let (point, voxel) = (faces.local(member, centre), centre.floor().as_ivec3().into());
        let slack = shell.half_width + radius + EDGE_TOLERANCE;
        let contact =
            faces.walker(member).nearest(point, (shell.shift.abs() + slack).powi(2), &|_| true)?;
        let distance = contact.squared.sqrt();

        let tree = self.signs.field.grids.tree(member);
        let signed =
            if self.signs.sides.bits().is_inside(&tree, voxel) { -distance } else { distance };
        let value = signed - shell.shift;
        if self.log2 > 0 {
            let is_sign_sure = shell.is_open == 0 && distance > 2.0;
            let apart = if is_sign_sure { value } else { distance - shell.shift.abs() };
            return (apart.abs() <= slack).then_some(value);
        }
        let is_given = shell.shift == 0.0 && tree.find_row(voxel).is_some();
        let is_cut_off =
            shell.is_open != 0 && !is_given && self.outline.is_beside_rim(member, &contact, point);
        (value.abs() <= slack && !is_cut_off)
            .then(|| value.abs().max(LEAST_DISTANCE).copysign(value))
    }
}

pub(super) fn measure(job: &Job<'_>, Measured { values, keep }: &mut Measured) {
    for (member, rows) in job.cells.offsets().ranges().enumerate() {
        let results = (&mut values.host_mut()[rows.clone()], &mut keep.host_mut()[rows.clone()]);
        results.into_par_iter().zip(&job.coordinates.host()[rows]).for_each(
            |((value, keep), &cell)| {
                let found = job.measure(member, cell);
                *value = found.map_or(f32::INFINITY, |found| found * job.sizes[member]);
                *keep = found.is_some().into();
            },
        );
    }
}
