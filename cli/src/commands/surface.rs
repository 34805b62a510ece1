//! `cuscratch surface`

use std::path::PathBuf;

use anyhow::{Context as _, Result, ensure};
use clap::Args;
use cuscratch::surface::{IsoOptions, marching_cubes};

use crate::input::{FloatFile, GridFlags};
use crate::output::{Outputs, mesh_path};
use crate::report::Report;
use crate::runner::Runner;

#[derive(Args)]
pub(crate) struct Arguments {
    /// Its first float grid is read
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
    let (FloatFile { grid, values }, options) =
        (FloatFile::read(runner, grids, input, *level)?, IsoOptions::default().with_level(*level));
    let timed = runner.time(|cx| marching_cubes::<[f64; 3], _, _>(cx, &grid, &values, options));
    let timed = timed.with_context(|| input.display().to_string())?;

    let (vertices, triangles) = (timed.result.vertices.to_vec()?, timed.result.triangles.to_vec()?);
    ensure!(
        !triangles.is_empty(),
        "{}: no eight active voxels around a cell pass {level}; take a wider --band",
        input.display()
    );
    let report = timed.report(size_of_val(&vertices[..]) + size_of_val(&triangles[..]));
    let report = report.with("vertices", vertices.len()).with("triangles", triangles.len());
    outputs.write_mesh(output, vertices, triangles)?;
    outputs.finish()?;
    Ok(runner.device_report().and(report))
}
