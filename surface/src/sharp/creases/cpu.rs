//! The twin of `creases.cu`.

use cuscratch_kernel::internal::ItemSlot;
use glam::{DVec3, IVec3, Mat3, Vec3, Vec4};
use rayon::prelude::*;

use super::{
    APART, CORNER, DAMPING, Job, OVERSHOOT, SMOOTH, STEPS, SharpMesh, TIP_DISTANCE, TIP_REACH,
};
use crate::marching::Cut;

fn is_crease(a: &Cut, b: &Cut) -> bool {
    Vec3::from(a.normal).dot(b.normal.into()) < SMOOTH
}

impl Job<'_> {
    fn cuts_of(&self, member: usize, row: usize) -> [&Cut; 3] {
        let own = &self.cuts.cuts.host()[self.cuts.cut_offsets.as_slice()[member]..];
        self.cuts.triangles.host()[row].map(|index| &own[index as usize])
    }

    /// Among the voxels.
    fn tip_of(&self, member: usize, row: usize) -> Option<DVec3> {
        let cuts @ [a, ..] = self.cuts_of(member, row);
        let creases = [0, 1, 2].map(|i| is_crease(cuts[i], cuts[(i + 1) % 3]));
        if creases.iter().filter(|&&it| it).count() < 2
            || cuts.iter().any(|cut| cut.normal == [0.0; 3])
        {
            return None;
        }
        let given = cuts.map(|cut| (cut.seen_from(a.voxel), Vec3::from(cut.normal)));
        let is_corner = given[0].1.dot(given[1].1.cross(given[2].1)).abs() > CORNER;
        let (mut planes, mut passings) = (given, Vec4::ZERO);
        for (i, j) in [(0, 1), (1, 2), (2, 0)] {
            let [(from, own), (to, other)] = [given[i], given[j]];
            if !creases[i] {
                planes[i] = (from.midpoint(to), own.midpoint(other));
                planes[j] = planes[i];
                continue;
            }
            let (before, after) = (other.dot(from - to), own.dot(to - from));
            if !is_corner && before * after < -OVERSHOOT * (before * before + after * after) - 1e-6
            {
                return None;
            }
            let [before, after] = [before, after].map(|height| height.abs() + 1e-6);
            passings += from.lerp(to, before / (before + after)).extend(1.0);
        }
        let middles = cuts.map(|&cut| Cut::halfway(cut).seen_from(a.voxel));
        let middle = middles.into_iter().sum::<Vec3>() / 3.0;
        let outer = |&(_, n): &(Vec3, Vec3)| Mat3::from_cols(n * n.x, n * n.y, n * n.z);
        let inverse = (planes.iter().map(outer).sum::<Mat3>() + Mat3::IDENTITY * DAMPING).inverse();
        let pull = |tip: Vec3| planes.iter().map(|&(at, n)| n * n.dot(at - tip)).sum::<Vec3>();
        let tip = (0..STEPS)
            .fold(passings.project(), |tip, _| tip + inverse * pull(tip))
            .lerp(middle, APART);

        let is_on_surface = || {
            let voxel = IVec3::from(a.voxel).wrapping_add((tip + 0.5).floor().as_ivec3());
            self.distances.as_ref().is_none_or(|(field, sizes)| {
                field
                    .value_at(member, voxel.into())
                    .is_some_and(|it| it.abs() <= TIP_DISTANCE * sizes[member])
            })
        };
        (tip.distance(middle) <= TIP_REACH && is_on_surface())
            .then(|| IVec3::from(a.voxel).as_dvec3() + tip.as_dvec3())
    }
}

pub(super) fn mark(job: &Job<'_>, tips: &mut [u64]) {
    for (member, rows) in job.cuts.triangle_offsets.ranges().enumerate() {
        let own = tips[rows.clone()].par_iter_mut().zip(rows);
        own.for_each(|(tip, row)| *tip = job.tip_of(member, row).is_some().into());
    }
}

pub(super) fn write(job: &Job<'_>, tips: &[u64], edges: &mut [ItemSlot], mesh: &mut SharpMesh) {
    let (given, bytes) = (job.cuts.triangles.host(), job.form.bytes());
    let members = job.cuts.cut_offsets.ranges().zip(job.cuts.triangle_offsets.ranges());
    for (member, (cuts, rows)) in members.enumerate() {
        let placement = job.placements[member];
        let vertices =
            &mut mesh.vertices.host_mut()[mesh.vertex_offsets.as_slice()[member] * bytes..];
        vertices.par_chunks_mut(bytes).zip(&job.cuts.cuts.host()[cuts.clone()]).for_each(
            |(vertex, cut)| {
                let share = f64::from(cut.share.clamp(APART, 1.0 - APART));
                placement.store(
                    IVec3::from(cut.voxel).as_dvec3() + DVec3::AXES[cut.axis()] * share,
                    vertex,
                );
            },
        );

        let has_tip = |row: &usize| tips[row + 1] > tips[*row];
        let tip_of = |row: usize| (cuts.len() as u64 + tips[row] - tips[rows.start]) as u32;
        let ends_of = |edge: usize| [given[edge / 3][edge % 3], given[edge / 3][(edge + 1) % 3]];
        let key_of =
            |[from, to]: [u32; 2]| (cuts.start as u64 + u64::from(from)) << 32 | u64::from(to);
        let runs =
            |edge: usize, ends: [u32; 2]| rows.contains(&(edge / 3)) && ends_of(edge) == ends;
        for row in rows.clone().filter(has_tip) {
            let vertex = &mut vertices[tip_of(row) as usize * bytes..][..bytes];
            placement.store(job.tip_of(member, row).unwrap_or_default(), vertex);
            for edge in 3 * row..3 * row + 3 {
                ItemSlot::claim(edges, key_of(ends_of(edge)), edge, |other| {
                    runs(other, ends_of(edge))
                });
            }
        }

        for row in rows.clone() {
            let triangles = &mut mesh.triangles.host_mut()[row + 2 * tips[row] as usize..];
            if !has_tip(&row) {
                triangles[0] = given[row];
                continue;
            }
            let cuts = job.cuts_of(member, row);
            for (corner, triangle) in triangles[..3].iter_mut().enumerate() {
                let [from, to] = ends_of(3 * row + corner);
                let back =
                    ItemSlot::find(edges, key_of([to, from]), |other| runs(other, [to, from]));
                let beyond =
                    edges[back].owner().filter(|_| is_crease(cuts[corner], cuts[(corner + 1) % 3]));
                *triangle = [from, beyond.map_or(to, |edge| tip_of(edge / 3)), tip_of(row)];
            }
        }
    }
}
