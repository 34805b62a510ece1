//! `cuscratch demo`

mod shapes;
mod stages;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use cuscratch::bvh::{FpsOptions, KnnOptions, MlsOptions};
use cuscratch::prelude::*;
use cuscratch::vbm::BlockOptions;

use self::shapes::{CENTRE, HostMesh, coil, torus};
use self::stages::Stages;
use crate::output::{Outputs, mesh_path};
use crate::report::Report;
use crate::runner::{PoolChoice, Runner};
use crate::solid::{Measures, Triangles};

const VOXEL_SIZE: f64 = 0.015;
const ANCHORS: usize = 512;

#[derive(Args)]
pub(crate) struct Arguments {
    /// Save the mesh that it ends with
    #[arg(short, long, value_name = "OUT.ply|obj|stl", value_parser = mesh_path)]
    output: Option<PathBuf>,
}

pub(super) fn run(runner: &Runner, Arguments { output }: &Arguments) -> Result<Report> {
    let (outputs, mut rows, mut results) =
        (Outputs::new(output.as_slice(), &[])?, Vec::new(), Vec::new());
    for &choice in PoolChoice::value_variants() {
        let Ok(pool) = choice.pool() else { continue };
        let allocator = choice.to_possible_value().map(|value| value.get_name().to_owned());
        let stages = &mut Stages { runner: runner.with_pool(pool), allocator, rows: &mut rows };
        results.push((grid_pipeline(stages)?, point_pipeline(stages)?, surface_pipeline(stages)?));
    }
    ensure!(results.iter().all(|result| *result == results[0]), "the allocators' results differ");
    let (.., (vertices, triangles)) = results.swap_remove(0);
    let positions = Vec::from_iter(vertices.iter().map(|at| at.map(f64::from)));
    let measures = Measures::of(Triangles { positions: &positions, triangles: &triangles });
    let report = runner.device_report().with("stages", rows).with("identical_results", true);
    let report = report.with("closed_mesh", measures.open_edges == 0).and(measures.report());
    if let Some(path) = output {
        outputs.write_mesh(path, positions, triangles)?;
    }
    outputs.finish()?;
    Ok(report)
}

/// The torus with a groove cut into it.
fn surface_pipeline(stages: &mut Stages<'_>) -> Result<HostMesh> {
    let (cx, transform) = (stages.runner.cx.clone(), Transform::new(VOXEL_SIZE, 0.0)?);
    let mut band_of = |name, (vertices, triangles): HostMesh| {
        let (vertices, triangles) = (cx.upload(&vertices)?, cx.upload(&triangles)?);
        let mesh = Mesh::new(&vertices, &triangles)?;
        stages.run(name, |cx| surface::signed_band(cx, &mesh, transform, MeshOptions::default()))
    };
    let (solid, groove) = (band_of("signed torus", torus())?, band_of("signed coil", coil())?);
    let cut = stages.run("difference", |cx| surface::difference(cx, &solid, &groove))?;
    let found = stages.run("sharp mesh", |cx| surface::sharp_mesh(cx, &cut))?;
    Ok((found.vertices.to_vec()?, found.triangles.to_vec()?))
}

/// The last grid, and its smoothed distances.
fn grid_pipeline(stages: &mut Stages<'_>) -> Result<(Vec<u8>, Vec<f32>)> {
    let (cx, (vertices, triangles)) = (stages.runner.cx.clone(), torus());
    let (vertices, triangles) = (cx.upload(&vertices)?, cx.upload(&triangles)?);
    let (mesh, transform) = (Mesh::new(&vertices, &triangles)?, Transform::new(VOXEL_SIZE, 0.0)?);
    let options = MeshOptions::default();
    let band = stages.run("mesh", |cx| {
        topology::from_mesh_with_distances(cx, &mesh, transform, options, cx.output())
    })?;

    let wide = stages.run("dilate", |cx| topology::dilate(cx, &band.grids, Neighbors::Vertex))?;
    let down = stages.run("conv x2", |cx| topology::chain(cx, &wide, &[Pass::conv(3, 2); 2]))?;
    let up = stages
        .run("transpose x2", |cx| topology::chain(cx, &down, &[Pass::conv_transpose(3, 2); 2]))?;
    let voxels = topology::coordinates(&cx, &up)?.to_vec()?;
    let top_half =
        voxels.iter().map(|&voxel| u8::from(transform.to_world(voxel)[2] > CENTRE.into()));
    let keep = cx.upload(&Vec::from_iter(top_half))?;
    let pruned = stages.run("prune", |cx| topology::prune(cx, &up, &keep))?;
    let merged = stages.run("merge", |cx| topology::merge(cx, &[&pruned, &band.grids]))?;

    let (far, mean) = ((options.band * VOXEL_SIZE) as f32, [[[1.0 / 27.0; 3]; 3]; 3]);
    let field = stages.run("inject", |cx| {
        topology::inject(cx, &band.grids, &merged, Features::new(&band.distances, 1), far)
    })?;
    let blocks = stages.run("blocks", |cx| vbm::build(cx, &merged, BlockOptions::default()))?;
    let smoothed =
        stages.run("stencil", |cx| vbm::stencil(cx, &merged, &blocks, &field, &mean, far))?;
    Ok((merged.to_bytes()?, smoothed.to_vec()?))
}

/// The vertices' neighbours, their heights interpolated a little to the side, and a sample of them.
fn point_pipeline(stages: &mut Stages<'_>) -> Result<(Vec<i64>, Vec<f32>, Vec<i64>)> {
    let (cx, (vertices, _)) = (stages.runner.cx.clone(), torus());
    let heights = cx.upload(&Vec::from_iter(vertices.iter().map(|vertex| vertex[2])))?;
    let queries = cx.upload(&Vec::from_iter(vertices.iter().map(|&[x, y, z]| [x + 0.01, y, z])))?;
    let points = cx.upload(&vertices)?;
    let nearest = stages.run("build + knn", |cx| {
        Ok(bvh::knn_of_points(cx, &bvh::build(cx, &points)?, 8, KnnOptions::default())?.indices)
    })?;
    let (tree, heights) = (bvh::build(&cx, &points)?, Features::new(&heights, 1));
    let fitted = stages.run("interpolate", |cx| {
        Ok(bvh::mls(cx, &tree, &queries, heights, MlsOptions::default())?.values)
    })?;
    let anchors = stages
        .run("fps", |cx| Ok(bvh::fps(cx, &points, ANCHORS, FpsOptions::default())?.indices))?;
    Ok((nearest.to_vec()?, fitted.to_vec()?, anchors.to_vec()?))
}
