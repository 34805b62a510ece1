//! The twin of `rays.cu`.

use glam::{DVec3, Vec2, Vec3};
use rayon::prelude::*;

use super::{Found, RayOptions, Wanted};
use crate::mesh::probes::{Probe, Probes, store_row};
use crate::mesh::tree::{Bounds, CLOSE_SHARE, Disc, Facet, SLACK};
use crate::mesh::walk::Search;

/// What a direction's part is raised to for boxes, so that its inverse is finite.
const LEAST_PART: f32 = 1e-18;

#[derive(Clone, Copy)]
struct Hit {
    t: f32,
    face: u32,
    weights: Vec3,
}

struct Ray {
    origin: Vec3,
    /// Lengths count in this direction, which is scaled by a power of two to about 1.
    direction: Vec3,
    inverse: Vec3,
    /// The last is the one along which it runs most.
    axes: [usize; 3],
    start: f32,
    best: Hit,
    wanted: Wanted,
    dimensions: usize,
}

impl Ray {
    /// Where it meets a face's plane, in f64.
    fn precise_time(&self, facet: &Facet) -> f32 {
        let [a, b, c] = facet.corners().map(|at| at.as_dvec3());
        let normal = (b - a).cross(if self.dimensions == 2 { DVec3::Z } else { c - a });
        (normal.dot(a - self.origin.as_dvec3()) / normal.dot(self.direction.as_dvec3())) as f32
    }
}

impl Search for Ray {
    fn bound(&self) -> f32 {
        self.best.t
    }

    fn least_in(&self, bounds: &Bounds, _: &Disc) -> f32 {
        let middle = (Vec3::from(bounds.centre) - self.origin) * self.inverse;
        let reach = Vec3::from(bounds.half) * self.inverse.abs();
        let (mut enters, mut leaves) = (middle - reach, middle + reach);
        if self.dimensions == 2 {
            (enters.z, leaves.z) = (0.0, f32::MAX);
        }
        let near = enters.max_element().max(self.start) * (1.0 - SLACK);
        if near <= leaves.min_element() { near } else { f32::INFINITY }
    }

    fn scan(&mut self, facet: &Facet) {
        let ([x, y, z], corners) = (self.axes, facet.corners().map(|corner| corner - self.origin));
        let slope = Vec2::new(self.direction[x], self.direction[y]) * self.inverse[z];
        let [a, b, c] = corners.map(|at| (Vec2::new(at[x], at[y]) - slope * at[z]).as_dvec2());
        let sides = match self.dimensions {
            2 => DVec3::new(b.x, -a.x, 0.0),
            _ => DVec3::new(b.perp_dot(c), c.perp_dot(a), a.perp_dot(b)),
        };
        if (sides.min_element() < 0.0) == (sides.max_element() > 0.0) {
            return;
        }
        let (weights, [a, b, c]) =
            ((sides / sides.element_sum()).as_vec3(), corners.map(|at| at[z]));
        let mut t = (a + weights.y * (b - a) + weights.z * (c - a)) / self.direction[z];
        let close =
            CLOSE_SHARE * corners.iter().map(|at| at.abs().max_element()).fold(0.0, f32::max);
        if t.abs() < close {
            // A ray that runs along the plane may meet it anywhere.
            t = Some(self.precise_time(facet)).filter(|t| t.abs() < 2.0 * close).unwrap_or(t);
        }
        if t >= self.start && (t, facet.index) < (self.best.t, self.best.face) {
            self.best = Hit {
                t: if self.wanted == Wanted::Any { -1.0 } else { t },
                face: facet.index,
                weights,
            };
        }
    }
}

fn trace(probe: Probe<'_>, options: RayOptions, wanted: Wanted, dimensions: usize) -> Option<Hit> {
    let longest = Some(probe.direction.abs().max_element()).filter(|&longest| longest > 0.0)?;
    let unit = f32::from_bits((254 - (longest.to_bits() >> 23).clamp(1, 253)) << 23);
    let direction = probe.direction * unit;
    let mut ray = Ray {
        origin: probe.point,
        direction,
        inverse: direction.abs().max(Vec3::splat(LEAST_PART)).copysign(direction).recip(),
        axes: [[1, 2, 0], [0, 2, 1], [0, 1, 2]][direction.abs().max_position()],
        start: options.t_min / unit,
        best: Hit { t: (options.t_max / unit).min(f32::MAX), face: u32::MAX, weights: Vec3::ZERO },
        wanted,
        dimensions,
    };
    probe.walker.descend(&mut ray);
    (ray.best.face != u32::MAX).then_some(Hit { t: ray.best.t * unit, ..ray.best })
}

pub(super) fn cast(rays: &Probes<'_>, options: RayOptions, wanted: Wanted, found: &mut Found) {
    let width = rays.tree.dimensions;
    let hits = rays.par_iter().map(|probe| trace(probe?, options, wanted, width));
    if wanted == Wanted::Any {
        return hits
            .zip(found.flags.host_mut())
            .for_each(|(hit, flag)| *flag = hit.is_some().into());
    }
    let rows = (
        found.t.host_mut(),
        found.faces.host_mut(),
        found.barycentric.host_mut().par_chunks_mut(width),
    );
    hits.zip(rows).for_each(|(hit, (t, face, weights))| {
        (*t, *face) = hit.map_or((f32::INFINITY, -1), |hit| (hit.t, hit.face.into()));
        store_row(weights, hit.map_or(Vec3::ZERO, |hit| hit.weights));
    });
}
