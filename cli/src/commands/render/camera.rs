//! A parallel view from the front, a little from above and the right, with y up.

use glam::{DMat3, DVec3, EulerRot, Vec3};

const TURN: f64 = 0.5;
const PITCH: f64 = -0.45;
/// The picture's side, over what it shows.
const MARGIN: f64 = 1.06;

pub(super) struct Camera {
    /// Right, up, and towards the viewer.
    axes: DMat3,
    /// Along those: the middle of the picture, before all that it shows.
    middle: DVec3,
    side: f64,
}

impl Camera {
    /// One that sees all of `points`.
    pub(super) fn around(points: impl Iterator<Item = DVec3>) -> Self {
        let axes = DMat3::from_euler(EulerRot::YXZ, TURN, PITCH, 0.0);
        let seen = points.map(|point| axes.transpose() * point);
        let [low, high] =
            seen.fold([DVec3::MAX, DVec3::MIN], |[low, high], at| [low.min(at), high.max(at)]);
        let side = MARGIN * (high - low).truncate().max_element();
        Self { axes, middle: ((low + high) / 2.0).with_z(high.z + side), side }
    }

    /// Row by row from the top.
    pub(super) fn origins(&self, size: u32) -> impl Iterator<Item = DVec3> {
        let along =
            move |pixel: u32| self.side * ((f64::from(pixel) + 0.5) / f64::from(size) - 0.5);
        (0..size * size).map(move |at| {
            self.axes * (self.middle + DVec3::new(along(at % size), -along(at / size), 0.0))
        })
    }

    pub(super) fn direction(&self) -> DVec3 {
        -self.axes.z_axis * self.side
    }

    /// Either side of a surface, in a warm light from the upper left and a cool one from all around.
    pub(super) fn shade(&self, normal: DVec3) -> [u8; 3] {
        let seen = (self.axes.transpose() * normal.normalize_or_zero()).as_vec3();
        let (normal, light) = (seen * seen.z.signum(), Vec3::new(-0.45, 0.6, 0.66));
        let gloss = normal.dot((light + Vec3::Z).normalize()).max(0.0).powi(40);
        let ambient = Vec3::new(0.03, 0.06, 0.12) * (1.0 + normal.z);
        let colour =
            ambient + Vec3::new(0.62, 0.42, 0.2) * normal.dot(light).max(0.0).powi(2) + 0.2 * gloss;
        (colour.powf(1.0 / 2.2) * 255.0).to_array().map(|part| part as u8)
    }
}
