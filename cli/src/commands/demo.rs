//! `cuscratch demo`

use std::f32::consts::TAU;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use cuscratch::prelude::*;

use crate::report::Report;
use crate::runner::{PoolChoice, Runner};

const AROUND: usize = 1000;
const ACROSS: usize = 250;
const VOXEL_SIZE: f64 = 0.01;

fn torus() -> Vec<[f32; 3]> {
    let point = |index: usize| {
        let around = TAU * (index / ACROSS) as f32 / AROUND as f32;
        let across = TAU * (index % ACROSS) as f32 / ACROSS as f32;
        let radius = 1.0 + 0.3 * across.cos();
        [2.0 + radius * around.cos(), 2.0 + radius * around.sin(), 2.0 + 0.3 * across.sin()]
    };
    (0..AROUND * ACROSS).map(point).collect()
}

pub(super) fn run(runner: &Runner) -> Result<Report> {
    let (mut rows, mut results) = (Vec::new(), Vec::new());
    for &choice in PoolChoice::value_variants() {
        let Ok(pool) = choice.pool() else { continue };
        let name = choice.to_possible_value().map(|value| value.get_name().to_owned());
        let (stages, bytes) = pipeline(&runner.with_pool(pool))?;
        rows.extend(
            stages
                .into_iter()
                .map(|row| Report::default().with("allocator", name.clone()).and(row)),
        );
        results.push(bytes);
    }
    ensure!(
        results.iter().all(|bytes| *bytes == results[0]),
        "the allocators gave different grids"
    );
    Ok(runner.device_report().with("stages", rows).with("identical_results", true))
}

/// A row for each stage, and the last grid.
fn pipeline(runner: &Runner) -> Result<(Vec<Report>, Vec<u8>)> {
    type Stage<'a> = &'a dyn Fn(
        &crate::runner::CliContext,
    ) -> cuscratch::Result<GridBatch<cuscratch::AnyBuffer>>;
    let mut rows = Vec::new();
    let mut stage = |name: &str, work: Stage| {
        let timed = runner.time(work)?;
        let row = Report::default().with("stage", name).with("rows", timed.result.voxel_count());
        rows.push(row.and(timed.report(timed.result.bytes().len())));
        anyhow::Ok(timed.result)
    };

    let (points, transform) = (runner.cx.upload(&torus())?, Transform::new(VOXEL_SIZE, 0.0)?);
    let grid = stage("voxelize", &|cx| topology::from_points(cx, &points, transform))?;
    let wide = stage("dilate", &|cx| topology::dilate(cx, &grid, Neighbors::Vertex))?;
    let down = stage("conv x2", &|cx| topology::chain(cx, &wide, &[Pass::conv(3, 2); 2]))?;
    let up =
        stage("transpose x2", &|cx| topology::chain(cx, &down, &[Pass::conv_transpose(3, 2); 2]))?;

    let voxels = topology::coordinates(&runner.cx, &up)?.to_vec()?;
    let top_half = voxels.iter().map(|&voxel| u8::from(transform.to_world(voxel)[2] > 2.0));
    let keep = runner.cx.upload(&Vec::from_iter(top_half))?;
    let pruned = stage("prune", &|cx| topology::prune(cx, &up, &keep))?;
    let merged = stage("merge", &|cx| topology::merge(cx, &[&pruned, &grid]))?;
    Ok((rows, merged.to_bytes()?))
}
