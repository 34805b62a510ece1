//! Walking through a member's parts on the host, and the winding number. The twin of `walk.cuh` and
//! `winding.cuh`.

use std::f32::consts::TAU;

use glam::Vec3;

use super::tree::{Bounds, Disc, FAR_RADII, Facet, MeshTree, Moments};
use crate::tree::{LEAF, places_of};

/// One member of a tree.
#[derive(Clone, Copy)]
pub struct Walker<'a> {
    bounds: &'a [Bounds],
    discs: &'a [Disc],
    moments: &'a [Moments],
    facets: &'a [Facet],
    root: usize,
    dimensions: usize,
}

/// What [`Walker::descend`] looks for.
pub(super) trait Search {
    /// Only what is at most this far counts.
    fn bound(&self) -> f32;

    fn least_in(&self, bounds: &Bounds, disc: &Disc) -> f32;

    fn scan(&mut self, facet: &Facet);
}

impl Disc {
    /// Whether its part counts as a whole towards the winding number at `query`.
    fn is_far(&self, query: Vec3, radii: f32) -> bool {
        Vec3::from(self.centre).distance_squared(query) > (radii * self.radius).powi(2).max(1e-30)
    }
}

impl<'a> Walker<'a> {
    /// The tree must be on the host.
    pub fn new(tree: &'a MeshTree, member: usize) -> Self {
        Self {
            bounds: tree.bounds.host(),
            discs: tree.discs.host(),
            moments: tree.moments.host(),
            facets: tree.facets.host(),
            root: MeshTree::root(&tree.face_offsets, member),
            dimensions: tree.dimensions,
        }
    }

    /// Visits the facets of each leaf that `opens` lets it reach.
    pub fn sweep(
        &self,
        mut opens: impl FnMut(&Bounds, &Disc, &Moments) -> bool,
        mut visit: impl FnMut(&Facet),
    ) {
        let mut part = self.root;
        while part != self.root + 1 {
            let Bounds { link, after, .. } = self.bounds[part];
            let is_open = opens(&self.bounds[part], &self.discs[part], &self.moments[part]);
            if is_open && link & LEAF != 0 {
                self.facets[places_of(link)].iter().for_each(&mut visit);
            }
            part = if is_open && link & LEAF == 0 { 2 * link } else { after } as usize;
        }
    }

    /// Has `search` scan every facet that may count, the nearer ones first.
    pub(super) fn descend(&self, search: &mut impl Search) {
        self.visit(self.bounds[self.root].link, search);
    }

    fn visit(&self, link: u32, search: &mut impl Search) {
        if link & LEAF != 0 {
            return self.facets[places_of(link)].iter().for_each(|facet| search.scan(facet));
        }
        let [a, b] = [0, 1].map(|side| {
            let part = 2 * link as usize + side;
            (search.least_in(&self.bounds[part], &self.discs[part]), self.bounds[part].link)
        });
        for (least, link) in if b.0 < a.0 { [b, a] } else { [a, b] } {
            if least <= search.bound() {
                self.visit(link, search);
            }
        }
    }

    /// Exact for faces nearby, and from the moments of parts far away.
    pub fn winding_number(&self, query: Vec3) -> f32 {
        self.winding_number_with(query, FAR_RADII)
    }

    pub(super) fn winding_number_with(&self, query: Vec3, radii: f32) -> f32 {
        let (mut far, mut near) = (0.0, 0.0);
        let opens = |_: &Bounds, disc: &Disc, moments: &Moments| {
            let is_far = disc.is_far(query, radii);
            if is_far {
                far += self.winding_of_part(disc, moments, query);
            }
            !is_far
        };
        self.sweep(opens, |facet| near += self.winding_of_face(facet, query));
        far + near
    }

    fn winding_of_face(&self, facet: &Facet, query: Vec3) -> f32 {
        let [a, b, c] = facet.corners().map(|corner| corner.as_dvec3() - query.as_dvec3());
        let (across, along) = if self.dimensions == 2 {
            (a.cross(b).z, a.dot(b))
        } else {
            let [a, b, c] = [a, b, c].map(|corner| corner.normalize_or_zero());
            (a.dot(b.cross(c)), 1.0 + a.dot(b) + b.dot(c) + c.dot(a))
        };
        (across as f32).atan2(along as f32) / TAU
    }

    fn winding_of_part(&self, disc: &Disc, moments: &Moments, query: Vec3) -> f32 {
        let (apart, straight) = (Vec3::from(disc.centre) - query, Vec3::from(moments.straight));
        let inverse = apart.length_recip();
        let towards = apart * inverse;
        let along = straight.dot(towards * towards)
            + Vec3::from(moments.mixed).dot(mixed(towards, towards));
        let spread = straight.element_sum() - self.dimensions as f32 * along;
        let seen = moments.flux * Vec3::from(disc.normal).dot(towards) + spread * inverse;
        seen * inverse / TAU * if self.dimensions == 2 { 1.0 } else { inverse / 2.0 }
    }
}

/// The products yz, zx and xy.
pub(super) fn mixed(a: Vec3, b: Vec3) -> Vec3 {
    Vec3::new(a.y * b.z, a.z * b.x, a.x * b.y)
}

/// Where along a segment from the origin a point is nearest, from 0 to 1.
pub fn nearest_along(segment: Vec3, point: Vec3) -> f32 {
    let along = point.dot(segment) / segment.length_squared();
    if along > 0.0 { along.min(1.0) } else { 0.0 }
}
