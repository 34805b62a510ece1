//! Refusing meshes that would take too long. Their time follows the pairs of a triangle and a voxel
//! near it, which a wide band makes far more than the result's voxels.

use std::f64::consts::PI;

use anyhow::{Result, ensure};
use clap::Args;
use cuscratch::Device;
use glam::DVec3;

use super::Triangles;
use crate::input::positive;

const MOST_PAIRS_ON_CPU: f64 = 2e10;
const MOST_PAIRS_ON_GPU: f64 = 1e13;

/// The volume within `radius` of a triangle with these sides: a slab, half a cylinder along each
/// side, and a ball that its corners share.
fn volume_around([a, b, c]: [f64; 3], radius: f64) -> f64 {
    let half = (a + b + c) / 2.0;
    let area = (half * (half - a) * (half - b) * (half - c)).max(0.0).sqrt();
    2.0 * area * radius + PI * half * radius.powi(2) + 4.0 / 3.0 * PI * radius.powi(3)
}

/// Of one mesh.
pub(crate) fn pairs(mesh: Triangles<'_>, voxel_size: f64, band: f64) -> f64 {
    let of_triangle = |[a, b, c]: [DVec3; 3]| {
        let sides = [a.distance(b), b.distance(c), c.distance(a)].map(|side| side / voxel_size);
        // Voxels within about one more are looked at too, however thin the band is.
        volume_around(sides, band + 1.0)
    };
    mesh.corners().map(of_triangle).sum()
}

#[derive(Args, Clone, Copy)]
pub(crate) struct WorkFlags {
    /// The most pairs of a triangle and a voxel near it [default: 2e10 on a CPU, 1e13 on a GPU]
    #[arg(long, value_name = "PAIRS", value_parser = positive)]
    max_work: Option<f64>,
}

impl WorkFlags {
    pub(crate) fn limit(self, device: Device) -> f64 {
        self.max_work.unwrap_or(if device == Device::Cpu {
            MOST_PAIRS_ON_CPU
        } else {
            MOST_PAIRS_ON_GPU
        })
    }

    pub(crate) fn admit(self, pairs: f64, device: Device) -> Result<()> {
        let limit = self.limit(device);
        ensure!(
            pairs <= limit,
            "it would compare about {pairs:.1e} pairs of a triangle and a voxel, over the limit of \
             {limit:e} on {device}; take voxels at least {:.1} times as large, narrow any --band, or raise --max-work",
            (pairs / limit).sqrt() + 0.05
        );
        Ok(())
    }
}
