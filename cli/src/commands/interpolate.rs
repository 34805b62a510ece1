//! `cuscratch interpolate`

use std::path::PathBuf;

use anyhow::{Context as _, Result};
use clap::Args;
use cuscratch::bvh::MlsOptions;
use cuscratch::prelude::*;

use crate::input::{self, Centres, PointFlags, Points};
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
    /// Use no constant with a unit of length; for points much closer than 0.01
    #[arg(long)]
    scale_free: bool,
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
    match points.width {
        2 => fit::<2>(runner, arguments, [&points, &queries], outputs),
        _ => fit::<3>(runner, arguments, [&points, &queries], outputs),
    }
}

fn fit<const D: usize>(
    runner: &Runner,
    arguments: &Arguments,
    [points, queries]: [&Points; 2],
    mut outputs: Outputs,
) -> Result<Report> {
    let (features, width) = input::features(&arguments.features, points)?;
    let (cx, centres) = (&runner.cx, Centres::of(points, Some(queries))?);
    let (given, wanted) = (centres.apply::<D>(cx, points)?, centres.apply::<D>(cx, queries)?);
    let (features, stored, asked) =
        (cx.upload(&features)?, cx.upload(&given.positions)?, cx.upload(&wanted.positions)?);
    let mut options = MlsOptions::default().with_k(arguments.k);
    options.scale_free = arguments.scale_free;
    let timed = runner.time(|cx| {
        let tree = bvh::build(cx, (&stored, &given.offsets))?;
        bvh::mls(cx, &tree, (&asked, &wanted.offsets), Features::new(&features, width), options)
    });
    let timed = timed.with_context(|| super::listed(&[&points.path]))?;

    let shape = [&queries.shape()[..], &[width]].concat();
    outputs.write_npy(&arguments.output, &shape, &timed.result.values.to_vec()?)?;
    let report = runner.device_report().and(timed.report(outputs.finish()?));
    Ok(report.with("shape", shape).with("rounding", given.rounding.max(wanted.rounding)))
}
