//! `cuscratch topology`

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
    #[arg(value_name = "IN.nvdb")]
    input: PathBuf,
    #[arg(short, long, value_name = "OUT.nvdb")]
    output: PathBuf,
    /// In order, any of: refine:F  coarsen:F  dilate:6|18|26  conv:K,S  conv-transpose:K,S
    #[arg(long = "pass", value_name = "P", required = true, num_args = 1.., value_parser = parse_pass)]
    passes: Vec<Pass>,
    #[command(flatten)]
    grids: GridFlags,
}

fn parse_pass(text: &str) -> Result<Pass, &'static str> {
    let (name, numbers) = text.split_once(':').unwrap_or((text, ""));
    let positive = |number: &str| number.trim().parse::<u32>().ok().filter(|&number| number > 0);
    match (name, numbers.split(',').map(positive).collect::<Option<Vec<_>>>().as_deref()) {
        ("refine", Some(&[factor])) => Ok(Pass::refine(factor)),
        ("coarsen", Some(&[factor])) => Ok(Pass::coarsen(factor)),
        ("dilate", Some([6])) => Ok(Pass::dilate(Neighbors::Face)),
        ("dilate", Some([18])) => Ok(Pass::dilate(Neighbors::Edge)),
        ("dilate", Some([26])) => Ok(Pass::dilate(Neighbors::Vertex)),
        ("conv", Some(&[kernel, stride])) => Ok(Pass::conv(kernel, stride)),
        ("conv-transpose", Some(&[kernel, stride])) => Ok(Pass::conv_transpose(kernel, stride)),
        _ => Err("expected refine:F, coarsen:F, dilate:6|18|26, conv:K,S or conv-transpose:K,S, \
                  with positive integers"),
    }
}

pub(super) fn run(
    runner: &Runner,
    Arguments { input, output, passes, grids }: &Arguments,
) -> Result<Report> {
    let outputs = Outputs::new(&[output], &[])?;
    let loaded = super::load(runner, grids, input, &outputs)?;
    let timed = runner
        .time(|cx| topology::chain(cx, &loaded.grids, passes))
        .with_context(|| super::listed(&[input]))?;
    super::save(runner, &timed, &loaded.names, outputs, output)
}
