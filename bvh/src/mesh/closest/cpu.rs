//! The twin of `closest.cu`.

use glam::Vec3;
use rayon::prelude::*;

use super::Found;
use crate::mesh::probes::{Probes, store_row};

pub(super) fn find(
    probes: &Probes<'_>,
    Found { distances, faces, barycentric, points }: &mut Found,
) {
    let dimensions = probes.tree.dimensions;
    let [barycentric, points] =
        [barycentric, points].map(|all| all.host_mut().par_chunks_mut(dimensions));
    let rows = (distances.host_mut(), faces.host_mut(), barycentric, points);
    probes.par_iter().zip(rows).for_each(|(probe, (distance, face, weights, point))| {
        let found = probe.and_then(|it| it.walker.nearest(it.point, f32::INFINITY, &|_| true));
        *distance = found.map_or(f32::INFINITY, |it| it.squared.sqrt());
        *face = found.map_or(-1, |it| it.facet.index.into());
        store_row(weights, found.map_or(Vec3::ZERO, |it| it.weights));
        store_row(point, found.map_or(Vec3::ZERO, |it| it.point));
    });
}
