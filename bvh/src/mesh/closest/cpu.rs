//! The twin of `closest.cu`.

use glam::{DVec3, Vec3};
use rayon::prelude::*;

use super::Found;
use crate::mesh::probes::{Probes, store_row};
use crate::mesh::spot::Spot;
use crate::mesh::tree::{Bounds, Disc, Facet, SLACK};
use crate::mesh::walk::Search;

struct Nearest {
    query: Vec3,
    squared: f32,
    face: i64,
    weights: Vec3,
    point: Vec3,
}

impl Search for Nearest {
    fn bound(&self) -> f32 {
        self.squared
    }

    fn least_in(&self, bounds: &Bounds, disc: &Disc) -> f32 {
        let outside = ((self.query - Vec3::from(bounds.centre)).abs() - Vec3::from(bounds.half))
            .max(Vec3::ZERO);
        let apart = self.query - Vec3::from(disc.centre);
        let height = apart.dot(disc.normal.into());
        let level = (apart.length_squared() - height * height).max(0.0).sqrt();
        let (above, beside) =
            ((height.abs() - disc.thickness).max(0.0), (level - disc.radius).max(0.0));
        outside.length_squared().max(above * above + beside * beside) * (1.0 - SLACK)
    }

    fn scan(&mut self, facet: &Facet) {
        let query = self.query.as_dvec3();
        let Spot { u, v, rest } = Spot::nearest(facet.corners().map(|at| at.as_dvec3()), query);
        let squared = rest.length_squared() as f32;
        if squared < self.squared {
            (self.squared, self.face) = (squared, facet.index.into());
            self.weights = DVec3::new((1.0 - u - v).max(0.0), u, v).as_vec3();
            self.point = (query - rest).as_vec3();
        }
    }
}

pub(super) fn find(
    probes: &Probes<'_>,
    Found { distances, faces, barycentric, points }: &mut Found,
) {
    let dimensions = probes.tree.dimensions;
    let [barycentric, points] =
        [barycentric, points].map(|all| all.host_mut().par_chunks_mut(dimensions));
    let rows = (distances.host_mut(), faces.host_mut(), barycentric, points);
    probes.par_iter().zip(rows).for_each(|(probe, (distance, face, weights, point))| {
        let zero = Vec3::ZERO;
        let mut nearest =
            Nearest { query: zero, squared: f32::INFINITY, face: -1, weights: zero, point: zero };
        if let Some(probe) = probe {
            nearest.query = probe.point;
            probe.walker.descend(&mut nearest);
        }
        (*distance, *face) = (nearest.squared.sqrt(), nearest.face);
        store_row(weights, nearest.weights);
        store_row(point, nearest.point);
    });
}
