//! `cuscratch interpolate`

use std::path::PathBuf;

use anyhow::{Context as _, Result};
use clap::Args;
use cuscratch::bvh::{Coordinate, MlsFit, MlsOptions};
use cuscratch::prelude::*;

use crate::input::{self, PointFlags, Points};
use crate::output::Outputs;
use crate::report::Report;
use crate::runner::Runner;

#[derive(Args)]
pub(crate) struct Arguments {
    /// A .npy of shape (N, D) or (B, N, D), or any file of points or vertices
    points: PathBuf,
    /// (N, C) or (B, N, C)
    #[arg(long, value_name = "F.npy")]
    features: PathBuf,
    /// (M, D) or (B, M, D)
    #[arg(long, value_name = "Q")]
    queries: PathBuf,
    /// The number of neighbours, from 1 to 256
    #[arg(short, default_value = "8")]
    k: usize,
    /// Give torchbvh's numbers, whose constants suit points about 0.01 to 1 apart
    #[arg(long)]
    torchbvh: bool,
    #[arg(short, long, value_name = "OUT.npy")]
    output: PathBuf,
    #[command(flatten)]
    reading: PointFlags,
}

pub(super) fn run(runner: &Runner, arguments: &Arguments) -> Result<Report> {
    let Arguments { points, features, queries, output, reading, .. } = arguments;
    let outputs = Outputs::new(&[output], &[points, features, queries])?;
    let points = Points::new(points, reading.read(points, runner.max_bytes)?)?;
    let queries = Points::new(queries, reading.read_beside(queries, runner.max_bytes)?)?;
    points.check_queries(&queries)?;
    let fit = match (points.width, points.are_singles() && queries.are_singles()) {
        (2, true) => fit::<2, f32>,
        (_, true) => fit::<3, f32>,
        (2, false) => fit::<2, f64>,
        (_, false) => fit::<3, f64>,
    };
    fit(runner, arguments, [&points, &queries], outputs)
}

fn fit<const D: usize, T: Coordinate>(
    runner: &Runner,
    arguments: &Arguments,
    [points, queries]: [&Points; 2],
    mut outputs: Outputs,
) -> Result<Report> {
    let (features, width) = input::features(&arguments.features, points)?;
    let (cx, offsets) = (&runner.cx, [points.offsets(None)?, queries.offsets(None)?]);
    let features = cx.upload(&features)?;
    let [stored, asked] = [cx.upload(&points.rows::<D, T>())?, cx.upload(&queries.rows())?];
    let fit = if arguments.torchbvh { MlsFit::Torchbvh } else { MlsFit::Damped };
    let options = MlsOptions::default().with_k(arguments.k).with_fit(fit);
    let timed = runner.time(|cx| {
        let tree = bvh::build_with(cx, (&stored, &offsets[0]), Default::default())?;
        bvh::mls(cx, &tree, (&asked, &offsets[1]), Features::new(&features, width), options)
    });
    let timed = timed.with_context(|| super::listed(&[&points.path]))?;

    let shape = [&queries.shape()[..], &[width]].concat();
    outputs.write_npy(&arguments.output, &shape, &timed.result.values.to_vec()?)?;
    let report = runner.device_report().and(timed.report(outputs.finish()?));
    Ok(report.with("shape", shape))
}
