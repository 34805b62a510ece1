//! The workloads of `cpu.tsv`, on the CPU. It needs `CUSCRATCH_DATA`, and `cpu_peers.py` times the peers.

mod support;

use std::collections::HashSet;

use cuscratch::prelude::*;
use cuscratch::{AnyContext, Result};
use cuscratch_kit::data;
use cuscratch_kit::distances::assert_distances;
use cuscratch_kit::random::Random;
use cuscratch_kit::shells::Shells;
use support::{Bench, Measured, milliseconds, searches};

/// That of every band.
const VOXEL_SIZE: f64 = 0.0006;

fn main() -> anyhow::Result<()> {
    let mut bench = Bench::on_host(&["case", "op", "setting", "ms"]);
    for row in support::rows(include_str!("cpu.tsv")) {
        let (case, op, setting) = (row["case"], row["op"], row["setting"]);
        let (name, random) = (format!("{case}/{op}/{setting}"), &mut Random(1));
        let measured = match op {
            "from_points" => {
                from_points(&mut bench, &name, &cloud(case, random), setting.parse()?)?
            }
            "knn" | "fps" => {
                let [points, queries] = [0; 2].map(|_| cloud(case, random));
                let (all, count) = (Offsets::uniform(1, points.len())?, setting.parse()?);
                match op {
                    "knn" => {
                        searches::knn(&mut bench, &name, &points, Some(&queries), &all, count)?
                    }
                    _ => searches::fps(&mut bench, &name, &points, &all, count)?,
                }
            }
            "stencil" => stencil(&mut bench, &name, case)?,
            "band" => band(&mut bench, &name, case, setting.parse()?)?,
            other => panic!("no operator is called {other}"),
        };
        if let Some(Measured { median_ms, .. }) = measured {
            bench.record(&[case.into(), op.into(), setting.into(), milliseconds(median_ms)]);
        }
    }
    bench.finish();
    Ok(())
}

fn cloud(case: &str, random: &mut Random) -> Vec<[f32; 3]> {
    match case {
        "uniform100k" => random.points(100_000),
        "uniform1m" => random.points(1_000_000),
        scan => data::scan(scan),
    }
}

fn from_points(
    bench: &mut Bench,
    name: &str,
    points: &[[f32; 3]],
    voxel_size: f64,
) -> Result<Option<Measured>> {
    let transform = Transform::new(voxel_size, 0.0)?;
    let voxel_of =
        |point: &[f32; 3]| point.map(|c| (f64::from(c) / voxel_size + 0.5).floor() as i32);
    Ok(bench.measure(
        name,
        |cx| topology::from_points(cx, points, transform),
        |grid| {
            assert_eq!(
                grid.voxel_count(),
                HashSet::<_>::from_iter(points.iter().map(voxel_of)).len()
            )
        },
    ))
}

fn stencil(bench: &mut Bench, name: &str, case: &str) -> Result<Option<Measured>> {
    let grid = Shells::new(&bench.cx, case, 1)?.grids;
    let blocks = vbm::build(&bench.cx, &grid, Default::default())?;
    let ones = bench.cx.upload(&vec![1.0; grid.voxel_count()])?;
    // The sums count the pairs of a kernel of 3.
    let pairs =
        topology::kernel_pairs(&bench.cx, &grid, &grid, ConvGeometry::new(3, 1))?.sources.len();
    Ok(bench.measure(
        name,
        |cx| vbm::stencil(cx, &grid, &blocks, &ones, &[[[1.0; 3]; 3]; 3], 0.0),
        |sums| {
            assert_eq!(sums.to_vec().unwrap().iter().map(|&sum| sum as usize).sum::<usize>(), pairs)
        },
    ))
}

fn band(bench: &mut Bench, name: &str, case: &str, width: f64) -> Result<Option<Measured>> {
    let given = data::mesh(case);
    let (mesh, transform) =
        (Mesh::new(&given.0[..], &given.1[..])?, Transform::new(VOXEL_SIZE, 0.0)?);
    let options = MeshOptions::default().with_band(width);
    let call = |cx: &AnyContext| {
        topology::from_mesh_with_distances(cx, &mesh, transform, options, cx.output())
    };
    Ok(bench.measure(name, call, |band| assert_distances(band, &given).unwrap()))
}
