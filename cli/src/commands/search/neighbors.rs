//! `cuscratch neighbors`

use std::path::PathBuf;

use anyhow::{Context as _, Result, ensure};
use clap::Args;
use cuscratch::bvh::{self, BuildOptions, RadiusOptions};

use super::{Inputs, Real, Search, Stored};
use crate::output::{Outputs, npy_in};
use crate::report::Report;
use crate::runner::Runner;

#[derive(Args)]
pub(crate) struct Arguments {
    /// Points up to this far from a query are its neighbours
    #[arg(long, value_name = "R", allow_negative_numbers = true)]
    radius: f64,
    /// The folder for offsets.npy, indices.npy and squared_distances.npy
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    /// The length after which space repeats along each axis, or inf where it does not
    #[arg(long, value_name = "X,Y,Z", value_delimiter = ',', allow_hyphen_values = true)]
    period: Vec<f64>,
    /// Leave out the point that is the query
    #[arg(long, conflicts_with = "queries")]
    exclude_self: bool,
    #[command(flatten)]
    inputs: Inputs,
}

pub(crate) fn run(runner: &Runner, arguments: &Arguments) -> Result<Report> {
    arguments.inputs.search(runner, arguments, &arguments.output)
}

impl Search for Arguments {
    const FIELDS: &[&str] = &["offsets", "indices", "squared_distances"];

    fn run<const D: usize, T: Real>(
        &self,
        runner: &Runner,
        points: &Stored<D, T>,
        queries: Option<&Stored<D, T>>,
        mut outputs: Outputs,
    ) -> Result<Report> {
        let (mut space, lengths) = (BuildOptions::default(), self.period.len());
        ensure!([0, D, 3].contains(&lengths), "--period needs {D} lengths, one for each axis");
        space.period[..lengths].copy_from_slice(&self.period);
        let (mut options, radius) =
            (RadiusOptions::default().with_squared_distances(), T::nearest(self.radius));
        options.exclude_self = self.exclude_self;
        let timed = runner.time(|cx| {
            let tree = bvh::build_with(cx, points.ragged(), space)?;
            match queries {
                Some(queries) => bvh::radius_search(cx, &tree, queries.ragged(), radius, options),
                None => bvh::radius_search_of_points(cx, &tree, radius, options),
            }
        });
        let timed = timed.with_context(|| self.inputs.points.display().to_string())?;

        let (found, file) = (&timed.result, |name| npy_in(&self.output, name));
        let (pairs, squared) =
            (found.indices.len(), found.squared_distances.as_ref().expect("they were asked for"));
        outputs.write_npy(&file("offsets"), &[found.offsets.len()], &found.offsets.to_vec()?)?;
        outputs.write_npy(&file("indices"), &[pairs], &found.indices.to_vec()?)?;
        outputs.write_npy(&file("squared_distances"), &[pairs], &squared.to_vec()?)?;
        let report = runner.device_report().and(timed.report(outputs.finish()?));
        Ok(report.with("queries", found.offsets.len() - 1).with("pairs", pairs))
    }
}
