//! `cuscratch merge`

use std::path::PathBuf;

use anyhow::{Context as _, Result};
use clap::Args;
use cuscratch::prelude::*;

use crate::read;
use crate::report::Report;
use crate::runner::Runner;

#[derive(Args)]
pub(crate) struct Arguments {
    /// Batches with as many members, whose transforms agree
    #[arg(required = true, value_name = "IN.nvdb")]
    inputs: Vec<PathBuf>,
    #[arg(short, long, value_name = "OUT.nvdb")]
    output: PathBuf,
}

pub(super) fn run(runner: &Runner, Arguments { inputs, output }: &Arguments) -> Result<Report> {
    let loaded = inputs.iter().map(|path| Ok(read::grids(&runner.cx, path, false)?.grids));
    let loaded = loaded.collect::<Result<Vec<_>>>()?;
    let batches = Vec::from_iter(loaded.iter().map(AsRef::as_ref));
    let timed =
        runner.time(|cx| topology::merge(cx, &batches)).with_context(|| super::listed(inputs))?;
    super::save(runner, timed.report(timed.result.bytes().len()), &timed.result, output)
}
