//! `cuscratch merge`

use std::path::PathBuf;

use anyhow::{Context as _, Result};
use clap::Args;
use cuscratch::prelude::*;

use crate::input::GridFlags;
use crate::output::Outputs;
use crate::report::Report;
use crate::runner::Runner;

#[derive(Args)]
pub(crate) struct Arguments {
    /// Batches with as many members, whose transforms agree
    #[arg(required = true, value_name = "IN.nvdb")]
    inputs: Vec<PathBuf>,
    #[arg(short, long, value_name = "OUT.nvdb")]
    output: PathBuf,
    #[command(flatten)]
    grids: GridFlags,
}

pub(super) fn run(
    runner: &Runner,
    Arguments { inputs, output, grids }: &Arguments,
) -> Result<Report> {
    let outputs = Outputs::new(&[output], &[])?;
    let loaded = inputs.iter().map(|path| super::load(runner, grids, path, &outputs));
    let loaded = loaded.collect::<Result<Vec<_>>>()?;
    let batches = Vec::from_iter(loaded.iter().map(|each| &*each.grids));
    let timed =
        runner.time(|cx| topology::merge(cx, &batches)).with_context(|| super::listed(inputs))?;
    // A member is called as it is in the first input that has a name for it.
    let names = (0..timed.result.len()).map(|member| {
        let mut names = loaded.iter().map(|each| &each.names[member]);
        names.find(|name| !name.is_empty()).cloned().unwrap_or_default()
    });
    super::save(runner, &timed, &Vec::from_iter(names), outputs, output)
}
