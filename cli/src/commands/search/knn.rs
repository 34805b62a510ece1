//! `cuscratch knn`

use std::path::PathBuf;

use anyhow::{Context as _, Result};
use clap::Args;
use cuscratch::bvh::{self, KnnOptions};

use super::{Inputs, Real, Search, Stored};
use crate::output::{Outputs, npy_in};
use crate::report::Report;
use crate::runner::Runner;

#[derive(Args)]
pub(crate) struct Arguments {
    /// The number of neighbours, from 1 to 256
    #[arg(short)]
    k: usize,
    /// The folder for indices.npy and squared_distances.npy
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    #[command(flatten)]
    inputs: Inputs,
}

pub(crate) fn run(runner: &Runner, arguments: &Arguments) -> Result<Report> {
    arguments.inputs.search(runner, arguments, &arguments.output)
}

impl Search for Arguments {
    const FIELDS: &[&str] = &["indices", "squared_distances"];

    fn run<const D: usize, T: Real>(
        &self,
        runner: &Runner,
        points: &Stored<D, T>,
        queries: Option<&Stored<D, T>>,
        mut outputs: Outputs,
    ) -> Result<Report> {
        let timed = runner.time(|cx| {
            let tree = bvh::build(cx, points.ragged())?;
            match queries {
                Some(queries) => {
                    bvh::knn(cx, &tree, queries.ragged(), self.k, KnnOptions::default())
                }
                None => bvh::knn_of_points(cx, &tree, self.k, KnnOptions::default()),
            }
        });
        let timed = timed.with_context(|| self.inputs.points.display().to_string())?;

        let shape = [&queries.unwrap_or(points).shape[..], &[self.k]].concat();
        let squared = timed.result.squared_distances.to_vec()?;
        let singles = Vec::from_iter(squared.into_iter().map(|it| Into::<f64>::into(it) as f32));
        outputs.write_npy(
            &npy_in(&self.output, "indices"),
            &shape,
            &timed.result.indices.to_vec()?,
        )?;
        outputs.write_npy(&npy_in(&self.output, "squared_distances"), &shape, &singles)?;
        Ok(runner.device_report().and(timed.report(outputs.finish()?)).with("shape", shape))
    }
}
