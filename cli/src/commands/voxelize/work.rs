//! Refusing meshes that would take too long. Their time follows the pairs of a triangle and a voxel
//! near it, which a wide band makes far more than the result's voxels.

use std::f64::consts::PI;

use anyhow::{Result, ensure};
use cuscratch::Device;

use super::group::Input;

const MOST_PAIRS_ON_CPU: f64 = 2e10;
const MOST_PAIRS_ON_GPU: f64 = 1e13;

/// The volume within `radius` of a triangle with these sides: a slab, half a cylinder along each
/// side, and a ball that its corners share.
fn volume_around([a, b, c]: [f64; 3], radius: f64) -> f64 {
    let half = (a + b + c) / 2.0;
    let area = (half * (half - a) * (half - b) * (half - c)).max(0.0).sqrt();
    2.0 * area * radius + PI * half * radius.powi(2) + 4.0 / 3.0 * PI * radius.powi(3)
}

pub(super) fn admit(inputs: &[Input], band: f64, limit: Option<f64>, device: Device) -> Result<()> {
    let of_input = |Input { positions, triangles, transforms, .. }: &Input| {
        let of_triangle = |&[a, b, c]: &[u32; 3]| {
            let sides = [[a, b], [b, c], [c, a]].map(|ends| {
                let [from, to] = ends.map(|row| positions[row as usize]);
                let [x, y, z] = [0, 1, 2].map(|axis| to[axis] - from[axis]);
                x.hypot(y).hypot(z) / transforms[0].voxel_size()[0]
            });
            // Voxels within about one more are looked at too, however thin the band is.
            volume_around(sides, band + 1.0)
        };
        triangles.iter().map(of_triangle).sum::<f64>()
    };
    let pairs = inputs.iter().map(of_input).sum::<f64>();
    let default = if device == Device::Cpu { MOST_PAIRS_ON_CPU } else { MOST_PAIRS_ON_GPU };
    let limit = limit.unwrap_or(default);
    ensure!(
        pairs <= limit,
        "it would compare about {pairs:.1e} pairs of a triangle and a voxel, over the limit of \
         {limit:e} on {device}; take a smaller --band or a larger --voxel-size, or raise --max-work"
    );
    Ok(())
}
