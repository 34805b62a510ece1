//! One module for each subcommand.

mod demo;
mod distance;
mod doctor;
mod fps;
mod fuse;
mod info;
mod interpolate;
mod merge;
mod remesh;
mod render;
mod scan;
mod search;
mod surface;
mod topology;
mod voxelize;

use std::path::Path;

use anyhow::{Context as _, Result};
use clap::Subcommand;
use cuscratch::AnyBuffer;
use cuscratch::prelude::*;
use cuscratch::topology::Loaded;

use self::scan::{normals, reconstruct};
use self::search::{knn, neighbors};
use crate::console;
use crate::input::GridFlags;
use crate::output::Outputs;
use crate::report::Report;
use crate::runner::{CommonFlags, Runner, Timed};

const MOST_NAME_BYTES: usize = 255;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Run the whole pipeline on a generated mesh, under each allocator
    Demo(demo::Arguments),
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
    /// Find all points within a radius of each query
    Neighbors(neighbors::Arguments),
    /// Pick the points that are farthest from each other
    Fps(fps::Arguments),
    /// Interpolate features at queries by moving least squares
    Interpolate(interpolate::Arguments),
    /// Measure each query's distance to a mesh
    Distance(distance::Arguments),
    /// Turn any mesh, or a boolean of meshes, into a closed one with sharp edges
    Remesh(remesh::Arguments),
    /// Give each point of a cloud an oriented normal
    Normals(normals::Arguments),
    /// Turn a cloud into a mesh
    Reconstruct(reconstruct::Arguments),
    /// Fuse a depth camera's frames into a mesh or a map
    Fuse(fuse::Arguments),
    /// Turn float grids into a mesh by marching cubes
    Surface(surface::Arguments),
    /// Draw a shaded view of a mesh, a cloud or a signed band
    Render(render::Arguments),
}

impl Command {
    pub(crate) fn run(self, flags: &CommonFlags) -> Result<Report> {
        // Left to itself, rayon panics if it cannot start its threads.
        rayon::ThreadPoolBuilder::new().build_global().context("could not start threads")?;
        let runner = || Runner::new(flags);
        match self {
            Self::Demo(arguments) => demo::run(&runner()?, &arguments),
            Self::Doctor => Ok(doctor::run()),
            Self::Info(arguments) => info::run(&arguments, flags.max_bytes),
            Self::Voxelize(arguments) => voxelize::run(&runner()?, &arguments),
            Self::Topology(arguments) => topology::run(&runner()?, &arguments),
            Self::Merge(arguments) => merge::run(&runner()?, &arguments),
            Self::Knn(arguments) => knn::run(&runner()?, &arguments),
            Self::Neighbors(arguments) => neighbors::run(&runner()?, &arguments),
            Self::Fps(arguments) => fps::run(&runner()?, &arguments),
            Self::Interpolate(arguments) => interpolate::run(&runner()?, &arguments),
            Self::Distance(arguments) => distance::run(&runner()?, &arguments),
            Self::Remesh(arguments) => remesh::run(&runner()?, &arguments),
            Self::Normals(arguments) => normals::run(&runner()?, &arguments),
            Self::Reconstruct(arguments) => reconstruct::run(&runner()?, &arguments),
            Self::Fuse(arguments) => fuse::run(&runner()?, &arguments),
            Self::Surface(arguments) => surface::run(&runner()?, &arguments),
            Self::Render(arguments) => render::run(&runner()?, &arguments),
        }
    }
}

fn voxel_counts(grids: &Grids) -> Vec<usize> {
    grids.offsets().ranges().map(|rows| rows.len()).collect()
}

/// Reads a batch for a command that makes another of it. The output may replace a file that holds
/// nothing but such a batch.
fn load(
    runner: &Runner,
    flags: &GridFlags,
    path: &Path,
    outputs: &Outputs,
) -> Result<Loaded<AnyBuffer>> {
    let loaded = flags.read(&runner.cx, path, false)?;
    if loaded.has_more {
        outputs.protect(path)?;
    }
    if loaded.has_values {
        console::warn(
            path,
            "the output has its voxels, but not its values; `info --values` writes those",
        );
    }
    Ok(loaded)
}

fn save(
    runner: &Runner,
    timed: &Timed<GridBatch<AnyBuffer>>,
    names: &[String],
    outputs: Outputs,
    path: &Path,
) -> Result<Report> {
    if names.iter().any(|name| name.len() > MOST_NAME_BYTES) {
        console::warn(path, format!("its grids' names are cut to {MOST_NAME_BYTES} bytes"));
    }
    let names =
        Vec::from_iter(names.iter().map(|it| &it[..it.floor_char_boundary(MOST_NAME_BYTES)]));
    let grids = &timed.result;
    outputs.write(path, |place| grids.save_named(place, &names))?;
    outputs.finish()?;
    let timing = timed.report(grids.bytes().len());
    Ok(runner.device_report().and(timing).with("voxels", voxel_counts(grids)))
}

fn listed(paths: &[impl AsRef<Path>]) -> String {
    Vec::from_iter(paths.iter().map(|path| path.as_ref().display().to_string())).join(", ")
}
