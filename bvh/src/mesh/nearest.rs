//! The search for a mesh's nearest face. The twin of `nearest.cuh`.

use glam::{DVec3, Vec3};

use super::spot::Spot;
use super::tree::{Bounds, Disc, Facet, SLACK};
use super::walk::{Search, Walker};

/// The nearest point of a mesh.
#[derive(Clone, Copy)]
pub struct Contact {
    /// Of the distance.
    pub squared: f32,
    /// The face that it lies on.
    pub facet: Facet,
    /// Of that face's corners.
    pub weights: Vec3,
    /// Where it is.
    pub point: Vec3,
}

struct Nearest<'a> {
    query: Vec3,
    bound: f32,
    counts: &'a dyn Fn(&Facet) -> bool,
    found: Option<Contact>,
}

impl Walker<'_> {
    /// Among the faces that `counts`, if the square of its distance is below `bound`.
    pub fn nearest(
        &self,
        query: Vec3,
        bound: f32,
        counts: &dyn Fn(&Facet) -> bool,
    ) -> Option<Contact> {
        let mut nearest = Nearest { query, bound, counts, found: None };
        self.descend(&mut nearest);
        nearest.found
    }
}

impl Search for Nearest<'_> {
    fn bound(&self) -> f32 {
        self.bound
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
        if squared < self.bound && (self.counts)(facet) {
            let weights = DVec3::new((1.0 - u - v).max(0.0), u, v).as_vec3();
            self.bound = squared;
            self.found =
                Some(Contact { squared, facet: *facet, weights, point: (query - rest).as_vec3() });
        }
    }
}
