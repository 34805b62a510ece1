//! The twin of `closest.cu`.

use glam::Vec3;
use rayon::prelude::*;

use super::Found;
use crate::mesh::probes::{Probes, store_row};
use crate::mesh::tree::{Bounds, Disc, Facet, SLACK};
use crate::mesh::walk::{Search, nearest_along};

struct Nearest {
    query: Vec3,
    dimensions: usize,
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
        let ([a, b, c], is_segment) = (facet.corners(), self.dimensions == 2);
        let (ab, ac, to_query) = (b - a, c - a, self.query - a);
        let mut consider = |u: f32, v: f32| {
            let squared = (to_query - ab * u - ac * v).length_squared();
            if squared < self.squared {
                (self.squared, self.face) = (squared, facet.index.into());
                (self.weights, self.point) =
                    (Vec3::new((1.0 - u - v).max(0.0), u, v), a + ab * u + ac * v);
            }
        };
        consider(nearest_along(ab, to_query), 0.0);
        if is_segment {
            return;
        }
        let along_bc = nearest_along(ac - ab, to_query - ab);
        consider(1.0 - along_bc, along_bc);
        consider(0.0, nearest_along(ac, to_query));

        let [of_c, of_query] = [ac, to_query].map(|point| point.dot(ab) / ab.length_squared());
        let height = ac - ab * of_c;
        let v = (to_query - ab * of_query).dot(height) / height.length_squared();
        let u = of_query - v * of_c;
        if u >= 0.0 && v >= 0.0 && u + v <= 1.0 {
            consider(u, v);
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
        let mut nearest = Nearest {
            query: zero,
            dimensions,
            squared: f32::INFINITY,
            face: -1,
            weights: zero,
            point: zero,
        };
        if let Some(probe) = probe {
            nearest.query = probe.point;
            probe.walker.descend(&mut nearest);
        }
        (*distance, *face) = (nearest.squared.sqrt(), nearest.face);
        store_row(weights, nearest.weights);
        store_row(point, nearest.point);
    });
}
