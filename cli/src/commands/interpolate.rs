//! `cuscratch interpolate`

use std::path::PathBuf;

use anyhow::{Context as _, Result, bail};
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
    let points = Points::new(points, reading.read(points, runner.cx.max_bytes())?)?;
    let queries = Points::new(queries, reading.read_beside(queries, runner.cx.max_bytes())?)?;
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
    // torchbvh's fit does not keep a constant, so nothing may be taken out of its features.
    let bases = if arguments.torchbvh { vec![0.0; width] } else { bases_of(&features, width) };
    let rests =
        features.iter().zip(bases.iter().cycle()).map(|(value, base)| (value - base) as f32);
    let rests = Vec::from_iter(rests);
    if let Some(at) = rests.iter().position(|rest| !rest.is_finite()) {
        bail!("{}: row {} is not finite as float32", arguments.features.display(), at / width);
    }
    let features = cx.upload(&rests)?;
    let [stored, asked] = [cx.upload(&points.rows::<D, T>())?, cx.upload(&queries.rows())?];
    let fit = if arguments.torchbvh { MlsFit::Torchbvh } else { MlsFit::Damped };
    let options = MlsOptions::default().with_k(arguments.k).with_fit(fit);
    let timed = runner.time(|cx| {
        let tree = bvh::build(cx, (&stored, &offsets[0]))?;
        bvh::mls(cx, &tree, (&asked, &offsets[1]), Features::new(&features, width), options)
    });
    let timed = timed.with_context(|| super::listed(&[&points.path]))?;

    let shape = [&queries.shape()[..], &[width]].concat();
    let values = timed.result.values.to_vec()?;
    if bases.iter().all(|&base| base == 0.0) {
        outputs.write_npy(&arguments.output, &shape, &values)?;
    } else {
        let whole =
            values.iter().zip(bases.iter().cycle()).map(|(&rest, base)| f64::from(rest) + base);
        outputs.write_npy(&arguments.output, &shape, &Vec::from_iter(whole))?;
    }
    let report = runner.device_report().and(timed.report(outputs.finish()?));
    Ok(report.with("shape", shape))
}

/// What to take out of each channel before the fit, which is in f32, and to add back after it. It is 0
/// unless f32 would spend the channel's digits on what all its values share, as with a time stamp.
fn bases_of(features: &[f64], width: usize) -> Vec<f64> {
    /// Values that are this many times their range would lose four bits.
    const FAR: f64 = 16.0;
    let base_of = |channel| {
        let values = || features.iter().skip(channel).step_by(width).copied();
        let low = values().fold(f64::INFINITY, f64::min);
        let high = values().fold(f64::NEG_INFINITY, f64::max);
        let is_rounded = values().any(|value| f64::from(value as f32) != value);
        if is_rounded && low.abs() > FAR * (high - low) { low } else { 0.0 }
    };
    (0..width).map(base_of).collect()
}
