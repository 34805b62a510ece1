//! `cuscratch interpolate`

use std::path::PathBuf;

use anyhow::{Context as _, Result, ensure};
use clap::Args;
use cuscratch::bvh::MlsOptions;
use cuscratch::prelude::*;

use crate::read::points::{Rows, points_and_queries};
use crate::report::Report;
use crate::runner::Runner;
use crate::write;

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
    /// The number of neighbours, from 1 to 64
    #[arg(short, default_value = "8")]
    k: usize,
    /// Use no constant with a unit of length; for points much closer than 0.01
    #[arg(long)]
    scale_free: bool,
    #[arg(short, long, value_name = "OUT.npy")]
    output: PathBuf,
}

pub(super) fn run(runner: &Runner, arguments: &Arguments) -> Result<Report> {
    let (points, queries) = points_and_queries(&arguments.points, &arguments.queries)?;
    let features = Rows::read(&arguments.features)?;
    ensure!(
        features.shape == points.shape,
        "{}: it has {:?} rows, and the points {:?}",
        features.path.display(),
        features.shape,
        points.shape
    );
    match points.width {
        2 => fit::<2>(runner, arguments, [&points, &queries, &features]),
        _ => fit::<3>(runner, arguments, [&points, &queries, &features]),
    }
}

fn fit<const D: usize>(
    runner: &Runner,
    arguments: &Arguments,
    [points, queries, features]: [&Rows; 3],
) -> Result<Report> {
    let upload = |rows: &Rows| runner.cx.upload(&rows.singles());
    let (stored, asked, values) =
        (upload(points)?.cast::<[f32; D]>()?, upload(queries)?.cast()?, upload(features)?);
    let (offsets, query_offsets) = (points.offsets(None)?, queries.offsets(None)?);
    let mut options = MlsOptions::default().with_k(arguments.k);
    options.scale_free = arguments.scale_free;
    let timed = runner.time(|cx| {
        let tree = bvh::build(cx, (&stored, &offsets))?;
        bvh::mls(
            cx,
            &tree,
            (&asked, &query_offsets),
            Features::new(&values, features.width),
            options,
        )
    });
    let timed = timed.with_context(|| super::listed(&[&points.path]))?;

    let (values, shape) =
        (timed.result.values.to_vec()?, [&queries.shape[..], &[features.width]].concat());
    write::npy(&arguments.output, &shape, &values)?;
    Ok(runner.device_report().and(timed.report(size_of_val(&values[..]))).with("shape", shape))
}
