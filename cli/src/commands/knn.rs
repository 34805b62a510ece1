//! `cuscratch knn`

use std::path::PathBuf;

use anyhow::{Context as _, Result};
use clap::Args;
use cuscratch::bvh::KnnOptions;
use cuscratch::prelude::*;

use crate::console;
use crate::input::{PointFlags, Points};
use crate::output::{Outputs, npy_in};
use crate::report::Report;
use crate::runner::Runner;

const FIELDS: [&str; 2] = ["indices", "squared_distances"];
/// Rounding by this share of the distance to a query's last neighbour may change its neighbours.
const NOTABLE_ROUNDING: f64 = 0.01;

#[derive(Args)]
pub(crate) struct Arguments {
    /// A .npy of shape (N, D) or (B, N, D), or any file of points or vertices
    points: PathBuf,
    /// The number of neighbours, from 1 to 64
    #[arg(short)]
    k: usize,
    /// The folder for indices.npy and squared_distances.npy
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    /// By default, the points themselves
    #[arg(long, value_name = "Q")]
    queries: Option<PathBuf>,
    /// Where each sample's points start, and the last one's end
    #[arg(long, value_name = "O.npy")]
    offsets: Option<PathBuf>,
    /// The same for the queries
    #[arg(long, value_name = "O.npy", requires = "queries")]
    query_offsets: Option<PathBuf>,
    #[command(flatten)]
    reading: PointFlags,
}

pub(super) fn run(runner: &Runner, arguments: &Arguments) -> Result<Report> {
    let Arguments { points, queries, offsets, query_offsets, reading, .. } = arguments;
    let inputs = [queries, offsets, query_offsets].into_iter().flatten().chain([points]);
    let outputs = Outputs::in_folder(&arguments.output, &FIELDS, &Vec::from_iter(inputs))?;
    let points = Points::new(points, reading.read(points, runner.max_bytes)?)?;
    let queries =
        queries.as_ref().map(|it| Points::new(it, reading.read_beside(it, runner.max_bytes)?));
    let queries = queries.transpose()?;
    queries.iter().try_for_each(|queries| points.check_queries(queries))?;
    match points.width {
        2 => search::<2>(runner, arguments, &points, queries.as_ref(), outputs),
        _ => search::<3>(runner, arguments, &points, queries.as_ref(), outputs),
    }
}

fn search<const D: usize>(
    runner: &Runner,
    arguments: &Arguments,
    points: &Points,
    queries: Option<&Points>,
    mut outputs: Outputs,
) -> Result<Report> {
    let (k, centre) = (arguments.k, points.centre_if_far());
    let upload = |points: &Points, offsets: &Option<PathBuf>| -> Result<_> {
        Ok((runner.cx.upload(&points.singles::<D>(centre))?, points.offsets(offsets.as_deref())?))
    };
    let (stored, offsets) = upload(points, &arguments.offsets)?;
    let asked = queries.map(|queries| upload(queries, &arguments.query_offsets)).transpose()?;
    let timed = runner.time(|cx| {
        let tree = bvh::build(cx, (&stored, &offsets))?;
        match &asked {
            Some((queries, offsets)) => {
                bvh::knn(cx, &tree, (queries, offsets), k, KnnOptions::default())
            }
            None => bvh::knn_of_points(cx, &tree, k, KnnOptions::default()),
        }
    });
    let timed = timed.with_context(|| super::listed(&[&points.path]))?;

    let (queries, distances) =
        (queries.unwrap_or(points), timed.result.squared_distances.to_vec()?);
    warn_of_rounding(queries, centre.unwrap_or_default(), distances.chunks(k));
    let shape = [&queries.shape()[..], &[k]].concat();
    let [of_indices, of_distances] = FIELDS.map(|name| npy_in(&arguments.output, name));
    outputs.write_npy(&of_indices, &shape, &timed.result.indices.to_vec()?)?;
    outputs.write_npy(&of_distances, &shape, &distances)?;
    Ok(runner.device_report().and(timed.report(outputs.finish()?)).with("shape", shape))
}

/// One centre cannot serve two sites that lie far apart.
fn warn_of_rounding<'a>(
    queries: &Points,
    centre: [f64; 3],
    squared: impl Iterator<Item = &'a [f32]>,
) {
    let blurred = queries.positions.iter().zip(squared).filter(|(at, squared)| {
        let moved = [0, 1, 2].map(|axis| at[axis] - centre[axis]);
        let rounding = moved.iter().map(|&c| (f64::from(c as f32) - c).abs()).fold(0.0, f64::max);
        let is_coarse = |&last: &f32| rounding > NOTABLE_ROUNDING * f64::from(last).sqrt();
        squared.len() > 1 && squared.last().is_some_and(is_coarse)
    });
    if let count @ 1.. = blurred.count() {
        let reason = "lie too far from the rest for float32, so their neighbours may be wrong";
        console::warn(&queries.path, format!("{count} of its points {reason}"));
    }
}
