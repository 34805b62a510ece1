//! What `knn` and `neighbors` share: their inputs, and the type that they search in.

pub(super) mod knn;
pub(super) mod neighbors;

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use cuscratch::bvh::Coordinate;
use cuscratch::prelude::*;
use cuscratch::{AnyBuffer, Ragged};
use npyz::AutoSerialize;

use crate::input::{PointFlags, Points};
use crate::output::Outputs;
use crate::report::Report;
use crate::runner::Runner;

#[derive(Args)]
struct Inputs {
    /// A .npy of shape (N, D) or (B, N, D), or any file of points or vertices
    points: PathBuf,
    /// By default, the points themselves
    #[arg(long, value_name = "Q")]
    queries: Option<PathBuf>,
    /// Where each member's points start, and the last one's end
    #[arg(long, value_name = "O.npy")]
    offsets: Option<PathBuf>,
    /// The same for the queries
    #[arg(long, value_name = "O.npy", requires = "queries")]
    query_offsets: Option<PathBuf>,
    #[command(flatten)]
    reading: PointFlags,
}

trait Real: Coordinate + AutoSerialize {}

impl<T: Coordinate + AutoSerialize> Real for T {}

/// Points on the device.
struct Stored<const D: usize, T: Real> {
    positions: Buffer<[T; D], AnyBuffer>,
    offsets: Offsets,
    /// Of the file's rows.
    shape: Vec<usize>,
}

/// A command, which runs in the dimensions and the type of its inputs.
trait Search {
    const FIELDS: &[&str];

    fn run<const D: usize, T: Real>(
        &self,
        runner: &Runner,
        points: &Stored<D, T>,
        queries: Option<&Stored<D, T>>,
        outputs: Outputs,
    ) -> Result<Report>;
}

impl<const D: usize, T: Real> Stored<D, T> {
    fn new(runner: &Runner, points: &Points, offsets: &Option<PathBuf>) -> Result<Self> {
        let offsets = points.offsets(offsets.as_deref())?;
        Ok(Self { positions: runner.cx.upload(&points.rows())?, offsets, shape: points.shape() })
    }

    fn ragged(&self) -> Ragged<'_, [T; D]> {
        (&self.positions, &self.offsets).into()
    }
}

impl Inputs {
    fn search<S: Search>(&self, runner: &Runner, search: &S, folder: &Path) -> Result<Report> {
        let Self { points, queries, offsets, query_offsets, reading } = self;
        let inputs = [queries, offsets, query_offsets].into_iter().flatten().chain([points]);
        let outputs = Outputs::in_folder(folder, S::FIELDS, &Vec::from_iter(inputs))?;
        let points = Points::new(points, reading.read(points, runner.cx.max_bytes())?)?;
        let queries = queries
            .as_ref()
            .map(|it| Points::new(it, reading.read_beside(it, runner.cx.max_bytes())?));
        let queries = queries.transpose()?;
        queries.iter().try_for_each(|queries| points.check_queries(queries))?;
        let are_singles = points.are_singles() && queries.iter().all(Points::are_singles);
        let run = match (points.width, are_singles) {
            (2, true) => Self::search_in::<2, f32>,
            (_, true) => Self::search_in::<3, f32>,
            (2, false) => Self::search_in::<2, f64>,
            (_, false) => Self::search_in::<3, f64>,
        };
        let report = run(self, runner, search, &points, queries.as_ref(), outputs)?;
        Ok(report.with("searched_in", if are_singles { "float32" } else { "float64" }))
    }

    fn search_in<const D: usize, T: Real>(
        &self,
        runner: &Runner,
        search: &impl Search,
        points: &Points,
        queries: Option<&Points>,
        outputs: Outputs,
    ) -> Result<Report> {
        let stored = Stored::<D, T>::new(runner, points, &self.offsets)?;
        let asked = queries.map(|it| Stored::new(runner, it, &self.query_offsets)).transpose()?;
        search.run(runner, &stored, asked.as_ref(), outputs)
    }
}
