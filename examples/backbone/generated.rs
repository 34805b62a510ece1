//! Weights and sweeps, for a run with no files.

use std::f32::consts::TAU;

use cuscratch::Result;

use crate::model::Parameters;

const BEAMS: u32 = 32;
const SENSOR_HEIGHT: f32 = 1.8;

/// Random parameters, scaled so that features neither grow nor fade.
pub(crate) struct Generator(fastrand::Rng);

impl Generator {
    pub(crate) fn new() -> Self {
        Self(fastrand::Rng::with_seed(0))
    }

    fn around(&mut self, middle: f32, spread: f32, len: i64) -> Result<Vec<f32>> {
        Ok((0..len).map(|_| middle + spread * (2.0 * self.0.f32() - 1.0)).collect())
    }
}

impl Parameters for Generator {
    fn weight(&mut self, _: &str, shape: &[i64]) -> Result<Vec<f32>> {
        let fan_in = shape[1..].iter().product::<i64>();
        self.around(0.0, (6.0 / fan_in as f32).sqrt(), shape[0] * fan_in)
    }

    fn vector(&mut self, name: &str, len: i64) -> Result<Vec<f32>> {
        let is_scale = name.ends_with("weight") || name.ends_with("running_var");
        self.around(if is_scale { 1.0 } else { 0.0 }, 0.2, len)
    }
}

/// What a spinning sensor sees in so many `directions` on a square with wavy walls, which differ by the `turn`.
pub(crate) fn sweep(turn: u32, directions: u32) -> Vec<f32> {
    let point = |direction: u32, beam: u32| {
        let angle = TAU * direction as f32 / directions as f32;
        let slope = (-0.5 + 0.65 * beam as f32 / BEAMS as f32).tan();
        let to_wall = 30.0 + 12.0 * (3.0 * angle + 0.1 * turn as f32).sin();
        let range = if slope < 0.0 { to_wall.min(-SENSOR_HEIGHT / slope) } else { to_wall };
        [range * angle.cos(), range * angle.sin(), range * slope, 1.0 / range, 0.0]
    };
    (0..directions)
        .flat_map(|direction| (0..BEAMS).flat_map(move |beam| point(direction, beam)))
        .collect()
}
