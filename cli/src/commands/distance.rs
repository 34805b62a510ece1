//! `cuscratch distance`

use std::path::PathBuf;

use anyhow::{Context as _, Result, ensure};
use clap::Args;
use cuscratch::prelude::*;

use crate::input::{CentredMesh, PointFlags, Points};
use crate::output::Outputs;
use crate::report::Report;
use crate::runner::Runner;

#[derive(Args)]
pub(crate) struct Arguments {
    /// Any file of triangles
    mesh: PathBuf,
    /// A .npy of shape (N, 3) or (B, N, 3), or any file of points or vertices
    #[arg(long, value_name = "Q")]
    queries: PathBuf,
    /// float32, with the queries' leading axes
    #[arg(short, long, value_name = "OUT.npy")]
    output: PathBuf,
    /// Make distances negative inside the mesh
    #[arg(long)]
    signed: bool,
    #[command(flatten)]
    reading: PointFlags,
}

pub(super) fn run(runner: &Runner, arguments: &Arguments) -> Result<Report> {
    let Arguments { mesh: path, queries, output, signed, reading } = arguments;
    let (cx, mut outputs) = (&runner.cx, Outputs::new(&[output], &[path, queries])?);
    let mesh = CentredMesh::read(path, runner.cx.max_bytes())?;
    let queries = Points::new(queries, reading.read(queries, runner.cx.max_bytes())?)?;
    ensure!(queries.width == 3, "{}: it is 2-D, and the mesh 3-D", queries.path.display());
    let moved = mesh.beside(&queries.positions);
    let (vertices, triangles, moved) =
        (cx.upload(&mesh.vertices)?, cx.upload(&mesh.triangles)?, cx.upload(&moved)?);
    let timed = runner.time(|cx| {
        let tree = bvh::build_mesh(cx, &vertices, &triangles)?;
        if *signed {
            bvh::signed_distances(cx, &tree, &moved)
        } else {
            bvh::closest_points(cx, &tree, &moved)
        }
    });
    let inputs = || super::listed(&[path, &queries.path]);
    let timed = timed.with_context(inputs)?;
    let mut distances = timed.result.distances.to_vec()?;
    mesh.refine(&queries.positions, &timed.result.faces.to_vec()?, &mut distances)
        .with_context(inputs)?;

    outputs.write_npy(output, &queries.shape(), &distances)?;
    let report = runner.device_report().and(timed.report(outputs.finish()?));
    Ok(report.with("shape", queries.shape()))
}
