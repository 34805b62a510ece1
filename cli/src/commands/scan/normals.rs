//! `cuscratch normals`

use std::path::PathBuf;

use anyhow::{Context as _, Result};
use clap::Args;
use cuscratch::AnyBuffer;
use cuscratch::bvh::{Coordinate, NormalOptions, Normals};
use cuscratch::formats::{self, Attribute, Scalar};
use cuscratch::prelude::*;

use super::{Inputs, fit_f32};
use crate::output::{Outputs, cloud_path};
use crate::report::Report;
use crate::runner::{Runner, Timed};

#[derive(Args)]
pub(crate) struct Arguments {
    /// The cloud with all its attributes, and the normals
    #[arg(short, long, value_name = "OUT.ply", value_parser = cloud_path)]
    output: PathBuf,
    /// The nearest points that a normal is fitted to, from 3 to 64
    #[arg(short, default_value_t = NormalOptions::default().k)]
    k: usize,
    #[command(flatten)]
    inputs: Inputs,
}

pub(crate) fn run(runner: &Runner, Arguments { output, k, inputs }: &Arguments) -> Result<Report> {
    let outputs = Outputs::new(&[output], &[&inputs.cloud])?;
    let (cloud, members) = inputs.read(runner)?;
    let fit = if fit_f32(&cloud.positions) { fit::<f32> } else { fit::<f64> };
    let timed = fit(runner, &cloud.positions, &members, inputs.options().with_k(*k))
        .with_context(|| inputs.cloud.display().to_string())?;

    let normals = timed.result.normals.to_vec()?.into_flattened();
    let report = timed.report(size_of_val(&normals[..])).with("points", cloud.positions.len());
    let normals = Attribute::new("normal", 3, normals.into_iter().map(f64::from).collect())
        .with_scalar(Scalar::F32);
    outputs.write(output, |place| formats::write(place, &cloud.with_attribute(normals)))?;
    outputs.finish()?;
    Ok(runner.device_report().and(report))
}

fn fit<T: Coordinate>(
    runner: &Runner,
    positions: &[[f64; 3]],
    members: &Offsets,
    options: NormalOptions,
) -> Result<Timed<Normals<3, AnyBuffer>>> {
    let points =
        runner.cx.upload(&Vec::from_iter(positions.iter().map(|at| at.map(T::nearest))))?;
    runner.time(|cx| bvh::normals(cx, &bvh::build(cx, (&points, members))?, options))
}
