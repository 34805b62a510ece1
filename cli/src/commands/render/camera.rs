//! A parallel view, and its light.

use std::str::FromStr;

use clap::ValueEnum;
use glam::{DMat3, DVec2, DVec3, EulerRot, Vec3};

/// Of whatever has no colours, in linear light.
pub(super) const CLAY: Vec3 = Vec3::new(0.62, 0.42, 0.2);
pub(super) const GAMMA: f32 = 2.2;
/// The picture's side, over what it shows.
const MARGIN: f64 = 1.06;

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum Up {
    X,
    Y,
    Z,
    #[value(name = "-x")]
    MinusX,
    #[value(name = "-y")]
    MinusY,
    #[value(name = "-z")]
    MinusZ,
}

/// Where the viewer is: so many degrees to the right of the front, and so many above it.
#[derive(Clone, Copy)]
pub(super) struct View(DVec2);

impl FromStr for View {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let angles = || {
            let (turn, rise) = text.split_once(',')?;
            Some([turn.trim().parse().ok()?, rise.trim().parse().ok()?])
        };
        let degrees = match text {
            "front" => Some([0.0, 0.0]),
            "right" => Some([90.0, 0.0]),
            "back" => Some([180.0, 0.0]),
            "left" => Some([-90.0, 0.0]),
            "top" => Some([0.0, 90.0]),
            "bottom" => Some([0.0, -90.0]),
            _ => angles(),
        };
        let degrees = degrees.map(DVec2::from).filter(|degrees| degrees.is_finite());
        degrees
            .map(Self)
            .ok_or("expected front, back, left, right, top, bottom, or two angles such as 30,25")
    }
}

impl View {
    /// Right, up, and towards the viewer.
    pub(super) fn axes(self, up: Up) -> DMat3 {
        let (right, up) = match up {
            Up::X => (DVec3::Y, DVec3::X),
            Up::Y => (DVec3::X, DVec3::Y),
            Up::Z => (DVec3::X, DVec3::Z),
            Up::MinusX => (DVec3::Y, -DVec3::X),
            Up::MinusY => (DVec3::X, -DVec3::Y),
            Up::MinusZ => (DVec3::X, -DVec3::Z),
        };
        let [turn, rise] = self.0.to_array().map(f64::to_radians);
        DMat3::from_cols(right, up, right.cross(up))
            * DMat3::from_euler(EulerRot::YXZ, turn, -rise, 0.0)
    }
}

pub(super) fn pixel(linear: Vec3) -> [u8; 3] {
    (linear.powf(1.0 / GAMMA) * 255.0).round().to_array().map(|part| part as u8)
}

pub(super) struct Camera {
    /// Right, up, and towards the viewer.
    axes: DMat3,
    /// Along those: the middle of the picture, before all that it shows.
    middle: DVec3,
    side: f64,
}

impl Camera {
    /// One that sees all of `points`.
    pub(super) fn around(points: impl Iterator<Item = DVec3>, axes: DMat3) -> Self {
        let seen = points.map(|point| axes.transpose() * point);
        let [low, high] =
            seen.fold([DVec3::MAX, DVec3::MIN], |[low, high], at| [low.min(at), high.max(at)]);
        let side = MARGIN * (high - low).truncate().max_element();
        let side = if side > 0.0 { side } else { 1.0 };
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

    /// Its column, its row, and how far away it is, all in pixels.
    pub(super) fn project(&self, point: DVec3, size: u32) -> DVec3 {
        let seen = (self.axes.transpose() * point - self.middle) / self.side;
        DVec3::new(0.5 + seen.x, 0.5 - seen.y, -seen.z) * f64::from(size)
    }

    pub(super) fn direction(&self) -> DVec3 {
        -self.axes.z_axis * self.side
    }

    /// Either side of a surface, in a warm light from the upper left and a cool one from all around.
    pub(super) fn shade(&self, normal: DVec3, colour: Option<Vec3>) -> [u8; 3] {
        let seen = (self.axes.transpose() * normal.normalize_or_zero()).as_vec3();
        let (normal, light) = (seen * seen.z.signum(), Vec3::new(-0.45, 0.6, 0.66));
        let direct = normal.dot(light).max(0.0);
        pixel(match colour {
            Some(colour) => colour * (0.3 + 0.7 * direct),
            None => {
                let gloss = normal.dot((light + Vec3::Z).normalize()).max(0.0).powi(40);
                Vec3::new(0.03, 0.06, 0.12) * (1.0 + normal.z) + CLAY * direct.powi(2) + 0.2 * gloss
            }
        })
    }
}
