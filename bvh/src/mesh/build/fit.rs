//! What is known of a part, from its faces or from its two halves. The twin of `Fit` in `build.cu`.

use bytemuck::Zeroable;
use glam::Vec3;

use crate::mesh::tree::{Bounds, Disc, Moments, SLACK, flux_of};
use crate::mesh::walk::mixed;

#[derive(Clone, Copy, Zeroable)]
pub(super) struct Fit {
    low: Vec3,
    high: Vec3,
    disc: Disc,
    moments: Moments,
}

impl Fit {
    /// With only its box and its flux.
    fn new(low: Vec3, high: Vec3, flux: Vec3) -> Self {
        let mut fit = Self { low, high, ..Self::zeroed() };
        fit.moments.flux = flux.as_dvec3().length() as f32;
        fit.disc.normal =
            if fit.moments.flux > 1e-30 { flux / fit.moments.flux } else { Vec3::Z }.into();
        fit
    }

    pub(super) fn of_face(corners @ [a, b, c]: [Vec3; 3], rim: f32, dimensions: usize) -> Self {
        let mut fit = Self::new(a.min(b).min(c), a.max(b).max(c), flux_of(corners, dimensions));
        let centre = if dimensions == 2 { (a + b) / 2.0 } else { (a + b + c) / 3.0 };
        (fit.disc.centre, fit.moments.rim) = (centre.into(), rim);
        for corner in corners {
            fit.disc.radius = fit.disc.radius.max(corner.distance(centre));
            fit.disc.thickness =
                fit.disc.thickness.max((corner - centre).dot(fit.disc.normal.into()).abs());
        }
        fit
    }

    fn flux(&self) -> Vec3 {
        Vec3::from(self.disc.normal) * self.moments.flux
    }

    /// How far it reaches down and up along `normal`, from `origin`.
    fn extent(&self, origin: Vec3, normal: Vec3) -> [f32; 2] {
        let Self { low, high, disc, .. } = *self;
        let [of_box, of_disc] =
            [(low + high) / 2.0, disc.centre.into()].map(|centre| (centre - origin).dot(normal));
        let by_box = (high - low).dot(normal.abs()) / 2.0;
        let by_disc = disc
            .radius
            .min(disc.thickness + disc.radius * normal.cross(disc.normal.into()).length());
        [(of_box - by_box).max(of_disc - by_disc), (of_box + by_box).min(of_disc + by_disc)]
    }

    fn take_in(&mut self, part: &Self) {
        let (centre, flux, Self { disc, moments, .. }) =
            (Vec3::from(self.disc.centre), part.flux(), self);
        let (shift, corner) = (
            Vec3::from(part.disc.centre) - centre,
            (part.low - centre).abs().max((part.high - centre).abs()),
        );
        disc.radius = disc.radius.max(corner.length().min(shift.length() + part.disc.radius));
        moments.rim += part.moments.rim;
        let add = |sum: &mut [f32; 3], own: [f32; 3], moved: Vec3| {
            *sum = (Vec3::from(*sum) + Vec3::from(own) + moved).into()
        };
        add(&mut moments.straight, part.moments.straight, shift * flux);
        add(&mut moments.mixed, part.moments.mixed, mixed(shift, flux) + mixed(flux, shift));
    }

    pub(super) fn of_both(a: Self, b: Self) -> Self {
        let mut fit = Self::new(a.low.min(b.low), a.high.max(b.high), a.flux() + b.flux());
        let (middle, normal) = ((fit.low + fit.high) / 2.0, Vec3::from(fit.disc.normal));
        let [of_a, of_b] = [a, b].map(|part| part.extent(middle, normal));
        let (down, up) = (of_a[0].min(of_b[0]), of_a[1].max(of_b[1]));
        (fit.disc.centre, fit.disc.thickness) =
            ((middle + normal * ((down + up) / 2.0)).into(), (up - down) / 2.0);
        fit.take_in(&a);
        fit.take_in(&b);
        fit
    }

    pub(super) fn store(&self, bounds: &mut Bounds, disc: &mut Disc, moments: &mut Moments) {
        let slack = self.low.abs().max(self.high.abs()) * SLACK;
        bounds.centre = ((self.low + self.high) / 2.0).into();
        bounds.half = ((self.high - self.low) / 2.0 + slack).into();
        let [radius, thickness] =
            [self.disc.radius, self.disc.thickness].map(|tight| tight + slack.max_element());
        (*disc, *moments) = (Disc { radius, thickness, ..self.disc }, self.moments);
    }
}
