//! `cuscratch knn`

use std::path::PathBuf;

use anyhow::{Context as _, Result};
use clap::Args;
use cuscratch::bvh::KnnOptions;
use cuscratch::prelude::*;

use crate::read::points::{Rows, points_and_queries};
use crate::report::Report;
use crate::runner::Runner;
use crate::write::Folder;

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
}

pub(super) fn run(runner: &Runner, arguments: &Arguments) -> Result<Report> {
    let (points, queries) = points_and_queries(
        &arguments.points,
        arguments.queries.as_ref().unwrap_or(&arguments.points),
    )?;
    match points.width {
        2 => search::<2>(runner, arguments, &points, &queries),
        _ => search::<3>(runner, arguments, &points, &queries),
    }
}

fn search<const D: usize>(
    runner: &Runner,
    arguments: &Arguments,
    points: &Rows,
    queries: &Rows,
) -> Result<Report> {
    let (k, mut folder) = (&arguments.k, Folder::new(&arguments.output)?);
    let offsets = points.offsets(arguments.offsets.as_deref())?;
    let stored = runner.cx.upload(&points.singles())?.cast::<[f32; D]>()?;
    let asked = match arguments.queries {
        Some(_) => Some((
            runner.cx.upload(&queries.singles())?.cast::<[f32; D]>()?,
            queries.offsets(arguments.query_offsets.as_deref())?,
        )),
        None => None,
    };
    let timed = runner.time(|cx| {
        let tree = bvh::build(cx, (&stored, &offsets))?;
        match &asked {
            Some((queries, offsets)) => {
                bvh::knn(cx, &tree, (queries, offsets), *k, KnnOptions::default())
            }
            None => bvh::knn_of_points(cx, &tree, *k, KnnOptions::default()),
        }
    });
    let timed = timed.with_context(|| super::listed(&[&points.path]))?;

    let shape = [&queries.shape[..], &[*k]].concat();
    folder.add("indices", &shape, &timed.result.indices.to_vec()?)?;
    folder.add("squared_distances", &shape, &timed.result.squared_distances.to_vec()?)?;
    Ok(runner.device_report().and(timed.report(folder.finish()?)).with("shape", shape))
}
