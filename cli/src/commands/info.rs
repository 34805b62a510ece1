//! `cuscratch info`

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use cuscratch::prelude::*;
use cuscratch::topology::Loaded;

use crate::console;
use crate::input::{self, GridFlags, PointFlags};
use crate::output::Outputs;
use crate::report::Report;
use crate::solid::{Measures, Triangles};

#[derive(Args)]
pub(crate) struct Arguments {
    /// A .nvdb file, or anything that `voxelize` reads
    file: PathBuf,
    /// Write a .nvdb file's voxels as (V, 3) int32, in row order
    #[arg(long, value_name = "OUT.npy")]
    ijk: Option<PathBuf>,
    /// Write a float grid's values as (V,) float32, in row order
    #[arg(long, value_name = "OUT.npy")]
    values: Option<PathBuf>,
    /// Write the index that each row has in its grid of the file, as (V,) int64
    #[arg(long, value_name = "OUT.npy")]
    indices: Option<PathBuf>,
    #[command(flatten)]
    grids: GridFlags,
    #[command(flatten)]
    points: PointFlags,
}

impl Arguments {
    fn outputs(&self) -> Vec<&PathBuf> {
        [&self.ijk, &self.values, &self.indices].into_iter().flatten().collect()
    }
}

pub(super) fn run(arguments: &Arguments, max_bytes: Option<usize>) -> Result<Report> {
    let Arguments { file, grids, points, .. } = arguments;
    if input::is_nvdb(file) {
        if points.is_set() {
            console::warn(file, "the flags for clouds do not apply to grids");
        }
        return describe_grids(arguments, max_bytes);
    }
    ensure!(
        arguments.outputs().is_empty() && !grids.is_set(),
        "{}: --ijk, --values, --indices and --grid need a .nvdb file",
        file.display()
    );
    let geometry = points.read(file, max_bytes)?;
    let width = if geometry.source.is_planar { 2 } else { 3 };
    let [min, max] = [0, 1].map(|end| geometry.bounds().map(|ends| ends[end][..width].to_vec()));
    let mut report = Report::default()
        .with("vertices", geometry.positions.len())
        .with("triangles", geometry.triangles.len())
        .with("min", min)
        .with("max", max);
    if !geometry.triangles.is_empty() {
        let mesh = Triangles { positions: &geometry.positions, triangles: &geometry.triangles };
        report = report.and(Measures::of(mesh).report());
    }
    Ok(match geometry.source.batch {
        Some(batch) => report.with("members", batch.members()),
        None => report,
    })
}

fn describe_grids(arguments: &Arguments, max_bytes: Option<usize>) -> Result<Report> {
    let (file, cx) = (&arguments.file, Context::new(Stream::host()));
    let cx = max_bytes.map_or(cx.clone(), |bytes| cx.with_max_bytes(bytes));
    let mut outputs = Outputs::new(&arguments.outputs(), &[file])?;
    let Loaded { grids, values, names, indices, .. } =
        arguments.grids.read(&cx, file, arguments.values.is_some())?;

    let rows = grids.voxel_count();
    if let (Some(path), Some(values)) = (&arguments.values, values) {
        outputs.write_npy(path, &[rows], &values.to_vec()?)?;
    }
    if let Some(path) = &arguments.ijk {
        let voxels = topology::coordinates(&cx, &grids)?.to_vec()?;
        outputs.write_npy(path, &[rows, 3], voxels.as_flattened())?;
    }
    match (&arguments.indices, indices) {
        (Some(path), Some(indices)) => outputs.write_npy(path, &[rows], &indices.to_vec()?)?,
        (Some(path), None) => {
            let usual = grids.offsets().ranges().flat_map(|rows| 1..=rows.len() as i64);
            outputs.write_npy(path, &[rows], &Vec::from_iter(usual))?;
        }
        (None, Some(_)) => {
            console::warn(file, "its indices are not its rows plus 1; --indices writes them");
        }
        (None, None) => {}
    }
    outputs.finish()?;

    let members = grids.members().zip(names).map(|(member, name)| {
        Report::default()
            .with("voxels", member.rows.len())
            .with("leaves", member.leaves.len())
            .with("min", member.bounds.map(|bounds| bounds.min.to_vec()))
            .with("max", member.bounds.map(|bounds| bounds.max.to_vec()))
            .with("voxel_size", member.transform.voxel_size().to_vec())
            .with("origin", member.transform.origin().to_vec())
            .with("axes", member.transform.axes().map(Vec::from).to_vec())
            .with("name", name)
    });
    Ok(Report::default()
        .with("voxels", super::voxel_counts(&grids))
        .with("bytes", grids.bytes().len())
        .with("grids", Vec::from_iter(members)))
}
