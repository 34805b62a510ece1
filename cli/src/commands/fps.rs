//! `cuscratch fps`

use std::path::PathBuf;

use anyhow::{Context as _, Result};
use clap::{Args, ValueEnum, value_parser};
use cuscratch::bvh::{FpsMode, FpsOptions, Start};
use cuscratch::prelude::*;

use crate::read::points::Rows;
use crate::report::Report;
use crate::runner::Runner;
use crate::write::Folder;

#[derive(Args)]
pub(crate) struct Arguments {
    /// A .npy of shape (N, D) or (B, N, D), or any file of points or vertices
    points: PathBuf,
    /// The number of points to pick from each sample
    #[arg(short = 'n', value_name = "M")]
    count: usize,
    /// The folder for indices.npy and the other seven fields
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    /// The index of the first pick, or -1 for the point nearest to the centre of the box
    #[arg(long, value_name = "I", default_value_t = 0, allow_negative_numbers = true)]
    #[arg(value_parser = value_parser!(i64).range(-1..))]
    seed: i64,
    #[arg(long, value_enum, default_value_t = Mode::ExactBucketed)]
    mode: Mode,
}

#[derive(Clone, Copy, ValueEnum)]
enum Mode {
    ExactBucketed,
    ExactFullScan,
    ApproxBucketed,
}

pub(super) fn run(runner: &Runner, arguments: &Arguments) -> Result<Report> {
    let points = Rows::read_points(&arguments.points)?;
    match points.width {
        2 => sample::<2>(runner, arguments, points),
        _ => sample::<3>(runner, arguments, points),
    }
}

fn sample<const D: usize>(
    runner: &Runner,
    arguments: &Arguments,
    mut points: Rows,
) -> Result<Report> {
    let mut folder = Folder::new(&arguments.output)?;
    let start = usize::try_from(arguments.seed).map_or(Start::Center, Start::Index);
    let options = FpsOptions::default().with_start(start).with_mode(match arguments.mode {
        Mode::ExactBucketed => FpsMode::ExactBucketed,
        Mode::ExactFullScan => FpsMode::ExactFullScan,
        Mode::ApproxBucketed => FpsMode::ApproxBucketed(Default::default()),
    });
    let (offsets, count) = (points.offsets(None)?, arguments.count);
    let far = points.centre_if_far().map(|centre| {
        let given = points.values.clone();
        points.subtract(&centre);
        given
    });
    let stored = runner.cx.upload(&points.singles())?.cast::<[f32; D]>()?;
    let timed = runner.time(|cx| bvh::fps(cx, (&stored, &offsets), count, options));
    let timed = timed.with_context(|| super::listed(&[&points.path]))?;

    let (sampled, per_point) = (&timed.result, &points.shape[..]);
    let per_anchor = [&per_point[..per_point.len() - 1], &[count]].concat();
    let (indices, positions) = (sampled.indices.to_vec()?, [&per_anchor[..], &[D]].concat());
    match far {
        None => folder.add("points", &positions, sampled.points.to_vec()?.as_flattened())?,
        // In f32 these would be blurred, so they stay as they were given.
        Some(given) => {
            let rows = offsets.ranges().zip(indices.chunks(count)).flat_map(|(rows, indices)| {
                indices.iter().map(move |&index| rows.start + index as usize)
            });
            let values = rows.flat_map(|row| &given[D * row..][..D]).copied();
            folder.add("points", &positions, &Vec::from_iter(values))?;
        }
    }
    folder.add("indices", &per_anchor, &indices)?;
    folder.add("nearest_anchor", per_point, &sampled.nearest_anchor.to_vec()?)?;
    folder.add("nearest_anchor_dist_sq", per_point, &sampled.nearest_anchor_dist_sq.to_vec()?)?;
    folder.add("anchor_radius", &per_anchor, &sampled.anchor_radius.to_vec()?)?;
    folder.add("anchor_counts", &per_anchor, &sampled.anchor_counts.to_vec()?)?;
    folder.add("coarse_order", &per_anchor, &sampled.coarse_order.to_vec()?)?;
    folder.add(
        "selection_order_indices",
        &per_anchor,
        &sampled.selection_order_indices.to_vec()?,
    )?;
    Ok(runner.device_report().and(timed.report(folder.finish()?)).with("shape", per_anchor))
}
