//! Choosing a voxel size, and refusing one that would lose a solid's walls.

use std::num::NonZeroU32;

use anyhow::{Result, bail};
use clap::Args;
use cuscratch::prelude::*;
use cuscratch::surface::IsoOptions;

use super::walls::Walls;
use super::work::WorkFlags;
use super::{Joined, Solid};
use crate::input::positive;
use crate::runner::CliContext;

/// With fewer across it, a wall's two sides share voxels, and it comes out thinner.
const VOXELS_ACROSS: f64 = 2.0;
/// This share of the area may be thinner, as the tips of wedges always are.
const THIN_SHARE: f64 = 0.02;
/// A size that is chosen gives a surface of at most so many cells, or twice as many triangles.
const MOST_CELLS: f64 = 8e6;
const MOST_LOSS: f64 = 0.1;
/// Below so many voxels along its longest side, a solid may lose much to its edges and curves alone.
const LEAST_RESOLUTION: f64 = 48.0;

#[derive(Args, Clone, Copy)]
pub(crate) struct SizeFlags {
    /// In the inputs' units
    #[arg(long, value_name = "S", allow_negative_numbers = true, value_parser = positive, conflicts_with = "resolution")]
    voxel_size: Option<f64>,
    /// Voxels along the longest side of the input's box
    #[arg(long, value_name = "N")]
    resolution: Option<NonZeroU32>,
}

impl SizeFlags {
    pub(crate) fn is_set(self) -> bool {
        self.voxel_size.is_some() || self.resolution.is_some()
    }

    /// For a box with this longest side, at the resolution `default` if none is given.
    pub(crate) fn size(self, longest: f64, default: u32) -> f64 {
        let resolution = self.resolution.map_or(default, NonZeroU32::get);
        self.voxel_size.unwrap_or(if longest > 0.0 { longest / f64::from(resolution) } else { 1.0 })
    }
}

/// How a command sizes the voxels of a solid.
pub(crate) struct Sizing<'a> {
    pub(crate) cx: &'a CliContext,
    pub(crate) flags: SizeFlags,
    pub(crate) work: WorkFlags,
    pub(crate) band: f64,
    /// The resolution that a choice starts from.
    pub(crate) least_resolution: u32,
    /// The transform for a size.
    pub(crate) place: &'a dyn Fn(f64) -> cuscratch::Result<Transform>,
}

impl Sizing<'_> {
    /// The size that is given, or else one that resolves the walls. Fails if it loses too much of the volume.
    pub(crate) fn transform_for(&self, solid: &Solid<'_>) -> Result<Transform> {
        let [low, high] = solid.bounds();
        let longest = (high - low).max_element();
        let mut size = self.flags.size(longest, self.least_resolution);
        self.work.admit(solid.pairs(size, self.band), self.cx.device())?;
        if longest > 0.0 {
            let walls = Walls::of(self.cx, solid)?;
            if !self.flags.is_set() {
                size = self.resolving(solid, &walls, size);
            }
            self.check(solid, &walls, size, longest)?;
        }
        Ok((self.place)(size)?)
    }

    /// At most `coarsest`. Walls that no affordable size resolves do not count.
    fn resolving(&self, solid: &Solid<'_>, walls: &Walls, coarsest: f64) -> f64 {
        let finest = (walls.area() / MOST_CELLS).sqrt();
        let mut size = (walls.thinnest(THIN_SHARE, finest) / VOXELS_ACROSS).max(finest);
        while size < coarsest && solid.pairs(size, self.band) > self.work.limit(self.cx.device()) {
            size *= 1.1;
        }
        size.min(coarsest)
    }

    fn volume_at(&self, solid: &Solid<'_>, size: f64) -> Result<f64> {
        let band = solid.upload(self.cx)?.band(self.cx, (self.place)(size)?)?;
        let mesh =
            surface::marching_cubes(self.cx, &band.grids, &band.distances, IsoOptions::default())?;
        Ok(Joined::new(&mesh)?.view().volume())
    }

    fn check(&self, solid: &Solid<'_>, walls: &Walls, size: f64, longest: f64) -> Result<()> {
        let enough =
            (walls.thinnest(THIN_SHARE, 0.0) / VOXELS_ACROSS).min(longest / LEAST_RESOLUTION);
        if size <= enough {
            return Ok(());
        }
        // No piece of the surface moves by much more than a third of a voxel.
        let volume = self.volume_at(solid, size)?;
        if walls.area() * size / 3.0 <= MOST_LOSS * volume {
            return Ok(());
        }
        let finer = self.resolving(solid, walls, size.min(longest / LEAST_RESOLUTION));
        let of_finer = if finer < size { self.volume_at(solid, finer)? } else { volume };
        // An offset also takes from the walls' area, by more than they can tell.
        let of_thin =
            if solid.thinning() > 0.0 { 0.0 } else { walls.volume_below(VOXELS_ACROSS * size) };
        let whole = of_finer.max(of_thin);
        if volume >= (1.0 - MOST_LOSS) * whole {
            return Ok(());
        }
        let better = if of_finer >= (1.0 - MOST_LOSS) * whole { finer } else { enough };
        bail!(
            "voxels of {} would lose {:.0}% of its volume; take --voxel-size {}",
            rounded_down(size),
            100.0 * (1.0 - volume / whole),
            rounded_down(better)
        )
    }
}

/// To three digits.
fn rounded_down(size: f64) -> f32 {
    let unit = 10f64.powf(size.log10().floor() - 2.0);
    ((size / unit + 1e-6).floor() * unit) as f32
}
