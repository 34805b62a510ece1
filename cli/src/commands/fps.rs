//! `cuscratch fps`

use std::path::PathBuf;

use anyhow::{Context as _, Result};
use clap::{Args, ValueEnum, value_parser};
use cuscratch::bvh::{FpsMode, FpsOptions, Start};
use cuscratch::prelude::*;

use crate::input::{Centred, Centres, PointFlags, Points};
use crate::output::{Outputs, npy_in};
use crate::report::Report;
use crate::runner::Runner;

const FIELDS: [&str; 8] = [
    "points",
    "indices",
    "nearest_anchor",
    "nearest_anchor_dist_sq",
    "anchor_radius",
    "anchor_counts",
    "coarse_order",
    "selection_order_indices",
];

#[derive(Args)]
pub(crate) struct Arguments {
    /// A .npy of shape (N, D) or (B, N, D), or any file of points or vertices
    points: PathBuf,
    /// The number of points to pick from each member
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
    #[command(flatten)]
    reading: PointFlags,
}

#[derive(Clone, Copy, ValueEnum)]
enum Mode {
    ExactBucketed,
    ExactFullScan,
    ApproxBucketed,
}

pub(super) fn run(runner: &Runner, arguments: &Arguments) -> Result<Report> {
    let Arguments { points, output, reading, .. } = arguments;
    let outputs = Outputs::in_folder(output, &FIELDS, &[points])?;
    let points = Points::new(points, reading.read(points, runner.cx.max_bytes())?)?;
    match points.width {
        2 => sample::<2>(runner, arguments, &points, outputs),
        _ => sample::<3>(runner, arguments, &points, outputs),
    }
}

fn sample<const D: usize>(
    runner: &Runner,
    arguments: &Arguments,
    points: &Points,
    mut outputs: Outputs,
) -> Result<Report> {
    let start = usize::try_from(arguments.seed).map_or(Start::Center, Start::Index);
    let options = FpsOptions::default().with_start(start).with_mode(match arguments.mode {
        Mode::ExactBucketed => FpsMode::ExactBucketed,
        Mode::ExactFullScan => FpsMode::ExactFullScan,
        Mode::ApproxBucketed => FpsMode::ApproxBucketed(Default::default()),
    });
    let (centres, count) = (Centres::of(points)?, arguments.count);
    let Centred { positions, offsets } = centres.apply::<D>(&runner.cx, points)?;
    let stored = runner.cx.upload(&positions)?;
    let timed = runner.time(|cx| bvh::fps(cx, (&stored, &offsets), count, options));
    let timed = timed.with_context(|| super::listed(&[&points.path]))?;

    let (sampled, per_point) = (&timed.result, points.shape());
    let is_batch = per_point.len() > 1 || offsets.members() != 1;
    let per_anchor = if is_batch { vec![offsets.members(), count] } else { vec![count] };
    let (indices, positions) = (sampled.indices.to_vec()?, [&per_anchor[..], &[D]].concat());
    let file = |name: &str| npy_in(&arguments.output, name);
    match centres.move_any() {
        false => outputs.write_npy(
            &file("points"),
            &positions,
            sampled.points.to_vec()?.as_flattened(),
        )?,
        // In f32 these would be blurred, so they stay as they were given.
        true => {
            let rows =
                offsets.ranges().zip(indices.chunks(count.max(1))).flat_map(|(rows, indices)| {
                    indices.iter().map(move |&index| rows.start + index as usize)
                });
            let values = rows.flat_map(|row| &points.positions[row][..D]).copied();
            outputs.write_npy(&file("points"), &positions, &Vec::from_iter(values))?;
        }
    }
    outputs.write_npy(&file("indices"), &per_anchor, &indices)?;
    outputs.write_npy(&file("selection_order_indices"), &per_anchor, &indices)?;
    macro_rules! write_fields {
        ($shape:expr => $($field:ident),*) => {
            $(outputs.write_npy(&file(stringify!($field)), &$shape, &sampled.$field.to_vec()?)?;)*
        };
    }
    write_fields!(per_point => nearest_anchor, nearest_anchor_dist_sq);
    write_fields!(per_anchor => anchor_radius, anchor_counts, coarse_order);
    let report = runner.device_report().and(timed.report(outputs.finish()?));
    Ok(report.with("shape", per_anchor))
}
