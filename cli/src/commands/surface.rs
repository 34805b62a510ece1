//! `cuscratch surface`

use std::path::PathBuf;

use anyhow::{Context as _, Result, ensure};
use clap::Args;
use cuscratch::surface::{IsoOptions, marching_cubes};

use crate::input::{FloatFile, GridFlags};
use crate::output::{Outputs, mesh_path};
use crate::report::Report;
use crate::runner::{CliContext, Runner};
use crate::solid::{Joined, Measures};

/// In voxels. Some cells that the surface crosses lack a corner in these. Values that span less are no distances.
const NARROW_BANDS: std::ops::Range<f64> = 0.25..1.7;

#[derive(Args)]
pub(crate) struct Arguments {
    /// All of its float grids are read
    #[arg(value_name = "IN.nvdb")]
    input: PathBuf,
    #[arg(short, long, value_name = "OUT.ply|obj|stl", value_parser = mesh_path)]
    output: PathBuf,
    /// Values below it are inside
    #[arg(long, value_name = "L", default_value = "0", allow_negative_numbers = true)]
    level: f32,
    #[command(flatten)]
    grids: GridFlags,
}

pub(super) fn run(
    runner: &Runner,
    Arguments { input, output, level, grids }: &Arguments,
) -> Result<Report> {
    let outputs = Outputs::new(&[output], &[input])?;
    let FloatFile { grid, values, low, high } = FloatFile::read(runner, grids, input, *level)?;
    let march = |cx: &CliContext, level| {
        marching_cubes(cx, &grid, &values, IsoOptions::default().with_level(level))
    };
    let timed = runner.time(|cx| march(cx, *level)).with_context(|| input.display().to_string())?;
    let mesh = Joined::new(&timed.result)?;
    let measures = Measures::of(mesh.view());

    // A surface may well be open. The level is at fault if one deeper in the band is not.
    let deeper = if low < 0.0 { 0.0 } else { (low + level) / 2.0 };
    let is_closed_at = |level| -> Result<bool> {
        let mesh = Joined::new(&march(&runner.cx, level)?)?;
        Ok(!mesh.triangles.is_empty() && Measures::of(mesh.view()).open_edges == 0)
    };
    let is_whole = measures.open_edges == 0 && !mesh.triangles.is_empty();
    let voxel_sizes = grid.transforms().iter().flat_map(|transform| transform.voxel_size());
    let band = f64::from(high.max(-low)) / voxel_sizes.fold(f64::MAX, f64::min);
    ensure!(
        is_whole || !NARROW_BANDS.contains(&band),
        "{}: a band of {band:.1} voxels is too narrow for a closed mesh; take a --band of 2 or more",
        input.display()
    );
    ensure!(
        is_whole || *level == deeper || !is_closed_at(deeper)?,
        "{}: --level {level} is too near the band's edge for a closed mesh; take a wider --band, or \
         `remesh --offset`",
        input.display()
    );
    ensure!(
        !mesh.triangles.is_empty(),
        "{}: no eight active voxels around a cell pass {level}; take a wider --band",
        input.display()
    );
    let report = timed.report(mesh.bytes()).and(mesh.report(&measures));
    outputs.write_mesh(output, mesh.positions, mesh.triangles)?;
    outputs.finish()?;
    Ok(runner.device_report().and(report))
}
