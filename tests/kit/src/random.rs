//! Seeded random numbers (SplitMix64).

use cuscratch::prelude::ConvGeometry;

use crate::oracle::{self, Coord, Voxels};

pub struct Random(pub u64);

impl Random {
    pub fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    /// In `[0, 1)`.
    pub fn unit(&mut self) -> f32 {
        (self.bits() >> 40) as f32 / (1 << 24) as f32
    }

    pub fn normal(&mut self) -> f32 {
        (-2.0 * (1.0 - self.unit()).ln()).sqrt() * (std::f32::consts::TAU * self.unit()).cos()
    }

    /// Uniform in the unit square or cube.
    pub fn points<const D: usize>(&mut self, len: usize) -> Vec<[f32; D]> {
        (0..len).map(|_| [0; D].map(|_| self.unit())).collect()
    }

    pub fn numbers(&mut self, len: usize) -> Vec<f32> {
        (0..len).map(|_| self.normal()).collect()
    }
}

impl Random {
    /// In `[-radius, radius)` on each axis.
    pub fn coord(&mut self, radius: i32) -> Coord {
        [0; 3].map(|_| ((self.bits() % (2 * radius as u64)) as i64 - i64::from(radius)) as i32)
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.bits() as usize % choices.len()]
    }

    pub fn geometry(&mut self) -> ConvGeometry {
        let mut axes = |choices: &[u32]| [0; 3].map(|_| self.pick(choices));
        let plain = ConvGeometry::new(axes(&[1, 2, 3, 3, 5, 7]), axes(&[1, 1, 2, 3, 4]));
        let dilated = plain.with_dilation(axes(&[1, 1, 2, 3, 9]));
        let padded = dilated.with_padding(axes(&[0, 1, 2, 11]));
        self.pick(&[plain, dilated, padded])
    }

    pub fn blob(&mut self, centre: Coord, radius: i32, draws: usize) -> Voxels {
        (0..draws).map(|_| oracle::add(centre, self.coord(radius))).collect()
    }
}
