//! One module for each subcommand.

mod demo;
mod doctor;
mod fps;
mod info;
mod interpolate;
mod knn;
mod merge;
mod topology;
mod voxelize;

use std::path::Path;

use anyhow::Result;
use clap::Subcommand;
use cuscratch::prelude::*;

use crate::report::Report;
use crate::runner::{CommonFlags, Runner};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Run the whole pipeline on a generated mesh, under each allocator
    Demo,
    /// Say what was found of the driver, NVRTC, GPUs, kernel cache and libtorch
    Doctor,
    /// Describe a file
    Info(info::Arguments),
    /// Make a batch of grids, one for each input
    Voxelize(voxelize::Arguments),
    /// Run a chain of passes over a batch
    Topology(topology::Arguments),
    /// Join batches, member by member
    Merge(merge::Arguments),
    /// Find each query's nearest points
    Knn(knn::Arguments),
    /// Pick the points that are farthest from each other
    Fps(fps::Arguments),
    /// Interpolate features at queries by moving least squares
    Interpolate(interpolate::Arguments),
}

impl Command {
    pub(crate) fn run(self, flags: &CommonFlags) -> Result<Report> {
        let runner = || Runner::new(flags);
        match self {
            Self::Demo => demo::run(&runner()?),
            Self::Doctor => Ok(doctor::run()),
            Self::Info(arguments) => info::run(&arguments),
            Self::Voxelize(arguments) => voxelize::run(&runner()?, &arguments),
            Self::Topology(arguments) => topology::run(&runner()?, &arguments),
            Self::Merge(arguments) => merge::run(&runner()?, &arguments),
            Self::Knn(arguments) => knn::run(&runner()?, &arguments),
            Self::Fps(arguments) => fps::run(&runner()?, &arguments),
            Self::Interpolate(arguments) => interpolate::run(&runner()?, &arguments),
        }
    }
}

fn voxel_counts(grids: &Grids) -> Vec<usize> {
    grids.offsets().ranges().map(|rows| rows.len()).collect()
}

fn save(runner: &Runner, timing: Report, grids: &Grids, path: &Path) -> Result<Report> {
    grids.save(path)?;
    Ok(runner.device_report().and(timing).with("voxels", voxel_counts(grids)))
}

fn listed(paths: &[impl AsRef<Path>]) -> String {
    Vec::from_iter(paths.iter().map(|path| path.as_ref().display().to_string())).join(", ")
}
