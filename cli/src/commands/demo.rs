//! `cuscratch demo`

use std::f32::consts::TAU;

use anyhow::{Result, ensure};
use bytemuck::Pod;
use clap::ValueEnum;
use cuscratch::bvh::{FpsOptions, KnnOptions, MlsOptions};
use cuscratch::prelude::*;
use cuscratch::vbm::{BlockManager, BlockOptions};
use cuscratch::{AnyBuffer, topology::Rasterized};

use crate::report::Report;
use crate::runner::{CliContext, PoolChoice, Runner};

const AROUND: u32 = 120;
const ACROSS: u32 = 40;
const VOXEL_SIZE: f64 = 0.015;
const ANCHORS: usize = 512;
const CENTRE: f32 = 2.0;

fn torus() -> (Vec<[f32; 3]>, Vec<[u32; 3]>) {
    let cells = || (0..AROUND).flat_map(|i| (0..ACROSS).map(move |j| (i, j)));
    let vertices = cells().map(|(i, j)| {
        let (around, across) = (TAU * i as f32 / AROUND as f32, TAU * j as f32 / ACROSS as f32);
        let radius = 1.0 + 0.3 * across.cos();
        [radius * around.cos(), radius * around.sin(), 0.3 * across.sin()].map(|c| CENTRE + c)
    });
    let at = |i: u32, j: u32| i % AROUND * ACROSS + j % ACROSS;
    let triangles = cells().flat_map(|(i, j)| {
        [[at(i, j), at(i + 1, j), at(i + 1, j + 1)], [at(i, j), at(i + 1, j + 1), at(i, j + 1)]]
    });
    (vertices.collect(), triangles.collect())
}

pub(super) fn run(runner: &Runner) -> Result<Report> {
    let (mut rows, mut results) = (Vec::new(), Vec::new());
    for &choice in PoolChoice::value_variants() {
        let Ok(pool) = choice.pool() else { continue };
        let allocator = choice.to_possible_value().map(|value| value.get_name().to_owned());
        let mut stages = Stages { runner: runner.with_pool(pool), allocator, rows: &mut rows };
        results.push((grid_pipeline(&mut stages)?, point_pipeline(&mut stages)?));
    }
    ensure!(results.iter().all(|result| *result == results[0]), "the allocators' results differ");
    Ok(runner.device_report().with("stages", rows).with("identical_results", true))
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

/// Times each stage under one allocator, and adds its row to the table.
struct Stages<'a> {
    runner: Runner,
    allocator: Option<String>,
    rows: &'a mut Vec<Report>,
}

impl Stages<'_> {
    fn run<T: Output>(
        &mut self,
        name: &str,
        work: impl Fn(&CliContext) -> cuscratch::Result<T>,
    ) -> Result<T> {
        let timed = self.runner.time(work)?;
        let (rows, bytes) = timed.result.rows_and_bytes();
        let row = Report::default().with("allocator", self.allocator.clone()).with("stage", name);
        self.rows.push(row.with("count", rows).and(timed.report(bytes)));
        Ok(timed.result)
    }
}

trait Output {
    fn rows_and_bytes(&self) -> (usize, usize);
}

impl Output for GridBatch<AnyBuffer> {
    fn rows_and_bytes(&self) -> (usize, usize) {
        (self.voxel_count(), self.bytes().len())
    }
}

impl<T: Pod> Output for Buffer<T, AnyBuffer> {
    fn rows_and_bytes(&self) -> (usize, usize) {
        (self.len(), self.len() * size_of::<T>())
    }
}

impl Output for Rasterized<AnyBuffer> {
    fn rows_and_bytes(&self) -> (usize, usize) {
        let (rows, bytes) = self.distances.rows_and_bytes();
        (rows, bytes + self.grids.bytes().len())
    }
}

impl Output for BlockManager<AnyBuffer> {
    fn rows_and_bytes(&self) -> (usize, usize) {
        (self.rows().len(), 4 * self.first_leaf_ids().len() + 8 * self.jump_map().len())
    }
}
