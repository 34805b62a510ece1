//! The commands that take a scanned cloud.

mod found;
mod merged;
mod noise;
pub(super) mod normals;
pub(super) mod reconstruct;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use cuscratch::bvh::{Facing, NormalOptions};
use cuscratch::formats::{Geometry, ReadOptions};
use cuscratch::prelude::*;
use merged::Merged;

use crate::input::{PointFlags, numbers};
use crate::runner::Runner;

#[derive(Args)]
pub(crate) struct Inputs {
    #[arg(value_name = "CLOUD")]
    cloud: PathBuf,
    /// Where the scanner stood. Without it, a single view faces the scanner that its spacing shows, objects face outward, and floors along +z
    #[arg(long, value_name = "X,Y,Z", value_parser = numbers::<3>, allow_hyphen_values = true)]
    toward: Option<[f64; 3]>,
    #[command(flatten)]
    flags: PointFlags,
}

impl Inputs {
    /// With its attributes, and its members.
    fn read(&self, runner: &Runner) -> Result<(Geometry, Offsets)> {
        let cloud =
            self.flags.read_with(&self.cloud, runner.cx.max_bytes(), ReadOptions::default())?;
        ensure!(!cloud.source.is_planar, "{}: it is 2-D", self.cloud.display());
        let members = cloud
            .source
            .batch
            .clone()
            .map_or_else(|| Offsets::uniform(1, cloud.positions.len()), Ok)?;
        Ok((cloud, members))
    }

    fn options(&self) -> NormalOptions {
        NormalOptions::default().with_facing(self.toward.map_or(Facing::Outward, Facing::Toward))
    }
}

/// The faster type loses nothing.
fn fit_f32(positions: &[[f64; 3]]) -> bool {
    positions.iter().all(crate::input::fits_f32)
}
