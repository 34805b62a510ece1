//! The twin of `locate.cu`.

use cuscratch_bvh::internal::{Bounds, Facet};
use glam::{DVec2, DVec3, IVec3, Vec3};
use rayon::prelude::*;

use super::{OVERHANG, Origin};
use crate::faces::normal_of;
use crate::field::Field;
use crate::marching::{Cut, Cuts};

fn for_each_cut(cuts: &mut Cuts, work: impl Fn(usize, &mut Cut) + Sync) {
    for (member, rows) in cuts.cut_offsets.ranges().enumerate() {
        cuts.cuts.host_mut()[rows].par_iter_mut().for_each(|cut| work(member, cut));
    }
}

/// Where the line from `start` along `axis` passes through a face.
fn share_at(facet: &Facet, start: Vec3, axis: usize) -> Option<f32> {
    let corners = facet.corners().map(|corner| corner.as_dvec3() - start.as_dvec3());
    let [a, b, c] = corners.map(|at| DVec2::new(at[(axis + 1) % 3], at[(axis + 2) % 3]));
    let weights = DVec3::new(b.perp_dot(c), c.perp_dot(a), a.perp_dot(b));
    let passes = (weights.min_element() < 0.0) != (weights.max_element() > 0.0);
    passes.then(|| (weights.dot(corners.map(|at| at[axis]).into()) / weights.element_sum()) as f32)
}

pub(super) fn on_faces(origin: &Origin, cuts: &mut Cuts) {
    for_each_cut(cuts, |member, cut| {
        let (start, along) =
            (origin.faces.local(member, IVec3::from(cut.voxel)), Vec3::AXES[cut.axis()]);
        let (middle, half) = (start + along * 0.5, along * (0.5 + OVERHANG));
        let outward = if cut.starts_inside() { 1.0 } else { -1.0 };
        let to_own_outside = if origin.is_negated { -outward } else { outward };
        let mut found = None::<(f32, Facet)>;
        let meets = |bounds: &Bounds| {
            (Vec3::from(bounds.centre) - middle).abs().cmple(half + Vec3::from(bounds.half)).all()
        };
        origin.faces.walker(member).sweep(
            |bounds, _, _| meets(bounds),
            |facet| {
                let share = share_at(facet, start, cut.axis())
                    .filter(|share| (share - 0.5).abs() <= 0.5 + OVERHANG);
                let rank = |share: f32, facet: &Facet| (share * to_own_outside, facet.index);
                if let Some(share) = share
                    && found.is_none_or(|(best, other)| rank(share, facet) > rank(best, &other))
                {
                    found = Some((share, *facet));
                }
            },
        );
        let Some((share, facet)) = found else { return };
        let is_further_out = (share - cut.share) * outward > 0.0;
        if cut.normal == [0.0; 3] || is_further_out != origin.is_limit {
            let normal = normal_of(&facet);
            cut.normal = (normal * (normal.dot(along) * outward).signum()).into();
            cut.share = share;
        }
    });
}

pub(super) fn by_gradient(field: &Field<'_>, cuts: &mut Cuts) {
    for_each_cut(cuts, |member, cut| {
        if cut.normal != [0.0; 3] {
            return;
        }
        let (start, along) = (IVec3::from(cut.voxel), IVec3::AXES[cut.axis()]);
        let value_at = |voxel: IVec3| field.value_at(member, voxel.into());
        let slope = |voxel: IVec3, step: IVec3| {
            let own = value_at(voxel).unwrap_or(0.0);
            let ends = [voxel.wrapping_sub(step), voxel.wrapping_add(step)].map(value_at);
            let length = ends.iter().flatten().count().max(1) as f32;
            (ends[1].unwrap_or(own) - ends[0].unwrap_or(own)) / length
        };
        let ends = [start, start + along];
        let gradient = IVec3::AXES.map(|step| match step == along {
            true => value_at(ends[1]).unwrap_or(0.0) - value_at(ends[0]).unwrap_or(0.0),
            false => slope(ends[0], step) * (1.0 - cut.share) + slope(ends[1], step) * cut.share,
        });
        cut.normal = Vec3::from(gradient).as_dvec3().normalize_or_zero().as_vec3().into();
    });
}
