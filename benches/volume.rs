//! Normals, reconstruction, fusion, marching and compositing, on the workloads of `volume.tsv`. It needs `CUSCRATCH_DATA`.

mod support;

use std::time::Instant;

use anyhow::Result;
use cuscratch::bvh::{Facing, NormalOptions};
use cuscratch::prelude::*;
use cuscratch::volume::{
    DepthFrames, Map, MapOptions, Marched, Opacity, Pose, RaySamples, Scans, Upstream,
};
use cuscratch::{Tracked, TrackedPool};
use cuscratch_kit::random::Random;
use cuscratch_kit::solid::{Solid, wide};
use cuscratch_kit::volume::Frame;
use cuscratch_kit::{data, shells};
use glam::{DAffine3, DVec3, Vec3};
use support::{Bench, Measured, Row};

const ROOM: [DVec3; 2] = [DVec3::new(-3.0, -1.5, -2.0), DVec3::new(3.0, 1.5, 2.0)];
const FRAMES: u32 = 42;
const CHANNELS: usize = 3;

fn main() -> Result<()> {
    let mut bench = Bench::new(&support::TIMED_COLUMNS)?;
    for row in support::rows(include_str!("volume.tsv")) {
        let name = &format!("{}/{}", row["case"], row["op"]);
        let measured = match (row["case"].split_once('@'), row["op"]) {
            (Some(("box", size)), op) => frames(&mut bench, name, op, size.parse()?)?,
            (Some((scan, size)), _) => sweep(&bench.cx, &data::scan(scan), size.parse()?)?,
            (_, "normals") => normals(&mut bench, name, Facing::Either)?,
            (_, "oriented_normals") => normals(&mut bench, name, Facing::Outward)?,
            (_, "reconstruct") => reconstruct(&mut bench, name, &data::scan(row["case"]))?,
            _ => rays(&mut bench, name, &row)?,
        };
        bench.record_timed(&row, measured);
    }
    bench.finish();
    Ok(())
}

/// A map changes with each call, so the calls are timed here, one after another.
fn median_of(
    cx: &Context,
    mut call: impl FnMut(&Context<Tracked>, usize) -> cuscratch::Result<()>,
) -> Result<Option<Measured>> {
    let scratch = TrackedPool::default();
    let cx = &cx.with_scratch_in(scratch.clone());
    let timed = |number| {
        cx.stream().synchronize()?;
        let start = Instant::now();
        call(cx, number).and_then(|()| cx.stream().synchronize()).map(|()| start.elapsed())
    };
    let mut times = (0..FRAMES as usize).map(timed).collect::<cuscratch::Result<Vec<_>>>()?;
    times.sort();
    let (median_ms, scratch_bytes) =
        (times[times.len() / 2].as_secs_f64() * 1e3, scratch.usage().peak_bytes);
    Ok(Some(Measured {
        median_ms,
        torch_median_ms: None,
        scratch_bytes,
        peak_bytes: scratch_bytes,
    }))
}

fn frames(bench: &mut Bench, name: &str, op: &str, voxel_size: f64) -> Result<Option<Measured>> {
    let (cx, mut map) = (
        &bench.cx.clone(),
        Map::new(&bench.cx, Transform::new(voxel_size, 0.0)?, MapOptions::default())?,
    );
    let view = |number| {
        Frame::of_room(
            ROOM,
            DAffine3::from_rotation_y(f64::from(3 * number).to_radians()),
            [480, 640],
        )
    };
    let frames = Vec::from_iter((0..FRAMES).map(view));
    let depths = frames
        .iter()
        .map(|frame| cx.upload(&frame.depth))
        .collect::<cuscratch::Result<Vec<_>>>()?;
    let fuse = |cx: &Context<Tracked>, map: &mut Map, at: usize, frame: &Frame| {
        map.fuse_depth(cx, DepthFrames::new(&depths[at], frame.size, &[frame.camera()]))
    };
    if op == "fuse_into_100m" {
        let fuse_elsewhere = |map: &mut Map, copy: usize| {
            let motion = DAffine3::from_translation(DVec3::new(
                10.0 * (copy % 32) as f64,
                10.0 * (1 + copy / 32) as f64,
                0.0,
            ));
            fuse(&cx.with_scratch(), map, 0, &Frame { motion, depth: Vec::new(), ..frames[0] })
        };
        fuse_elsewhere(&mut map, 0)?;
        (1..100_000_000usize.div_ceil(map.grid(cx)?.grids.voxel_count()) + 1)
            .try_for_each(|copy| fuse_elsewhere(&mut map, copy))?;
    }
    let version = map.version();
    let measured = median_of(cx, |cx, at| fuse(cx, &mut map, at, &frames[at]))?;

    let fused = map.changes_since(&cx.erase(), version)?;
    let mesh = Solid::marched(&cx.erase(), &fused.grids, &fused.distances)?.remove(0);
    let to_wall = |at: [f32; 3]| (wide(at).abs() - ROOM[1]).abs().min_element();
    assert!(mesh.area() > 20.0 && mesh.vertices.iter().all(|&at| to_wall(at) < voxel_size));
    Ok(if op == "grid" {
        bench.measure(
            name,
            |cx| map.grid(cx),
            |found| assert_eq!(found.weights.len(), fused.weights.len()),
        )
    } else {
        measured
    })
}

fn sweep(cx: &Context, points: &[[f32; 3]], voxel_size: f64) -> Result<Option<Measured>> {
    let (mut map, stored) = (
        Map::new(cx, Transform::new(voxel_size, 0.0)?, MapOptions::default())?,
        cx.upload(points)?,
    );
    let measured =
        median_of(cx, |cx, _| map.fuse_scans(cx, Scans::new(&stored, &[Pose::IDENTITY])))?;
    let rows = topology::lookup_points(cx, &map.grid(cx)?.grids, &stored)?.to_vec()?;
    assert!(rows.iter().filter(|&&row| row < 0).count() < points.len() / 1000);
    Ok(measured)
}

fn normals(bench: &mut Bench, name: &str, facing: Facing) -> Result<Option<Measured>> {
    let random = &mut Random(1);
    let points = Vec::from_iter(
        (0..1_000_000).map(|_| Vec3::from([0; 3].map(|_| random.normal())).normalize().to_array()),
    );
    let (stored, options) =
        (bench.cx.upload(&points)?, NormalOptions::default().with_facing(facing));
    let is_right = |(&normal, &point): (&[f32; 3], &[f32; 3])| {
        let agreement = Vec3::from(normal).dot(point.into());
        agreement > 0.999 || facing == Facing::Either && agreement < -0.999
    };
    let check = |found: &bvh::Normals<3, _>| {
        assert!(found.normals.to_vec().unwrap().iter().zip(&points).all(is_right))
    };
    Ok(bench.measure(name, |cx| bvh::normals(cx, &bvh::build(cx, &stored)?, options), check))
}

fn reconstruct(bench: &mut Bench, name: &str, points: &[[f32; 3]]) -> Result<Option<Measured>> {
    let points = bench.cx.upload(points)?;
    let normals =
        bvh::normals(&bench.cx, &bvh::build(&bench.cx, &points)?, NormalOptions::default())?
            .normals;
    let call = |cx: &cuscratch::AnyContext| {
        let band = surface::band_from_points(cx, &points, &normals, Default::default())?;
        surface::marching_cubes(cx, &band.grids, &band.distances, Default::default())
    };
    Ok(bench.measure(name, call, |found| {
        assert!(Solid::members(found).unwrap()[0].closed_volume() > 0.0)
    }))
}

fn rays(bench: &mut Bench, name: &str, row: &Row) -> Result<Option<Measured>> {
    let cx = &bench.cx.clone();
    if row["case"] == "65536x128" {
        let (offsets, random) = (
            Vec::from_iter((0..=65_536).map(|ray| 128 * ray)),
            Random(1).points::<1>(65_536 * 128),
        );
        let (offsets, lengths) = (
            cx.upload(&offsets)?,
            cx.upload(&Vec::from_iter(random.iter().map(|[share]| share / 256.0)))?,
        );
        return composite(
            bench,
            name,
            RaySamples::new(&offsets, &lengths, &lengths),
            [65_536, lengths.len()],
        );
    }
    let grid = topology::from_ijk(
        cx,
        &cx.upload(&shells::shell(512, 407, 413))?,
        Transform::new(1.0 / 512.0, 0.5 / 512.0)?,
    )?;
    let aim = |pixel: usize| {
        let [x, y] = [pixel % 1024, pixel / 1024].map(|at| 1.1 * at as f32 / 1023.0 - 0.55);
        Vec3::new(x, y, -2.0).normalize().to_array()
    };
    let (origins, directions) = (
        cx.upload(&vec![[0.5f32, 0.5, 2.5]; 1 << 20])?,
        cx.upload(&Vec::from_iter((0..1 << 20).map(aim)))?,
    );
    let samples = |cx: &cuscratch::AnyContext| {
        volume::march_samples(cx, &grid, &origins, &directions, 1.0 / 1024.0, Default::default())
    };
    let voxels = |cx: &cuscratch::AnyContext| {
        volume::march_voxels(cx, &grid, &origins, &directions, Default::default())
    };
    let length_of =
        |met: &Marched<_>| met.lengths.to_vec().unwrap().into_iter().map(f64::from).sum::<f64>();
    let (met, length) = (samples(&cx.erase())?, length_of(&voxels(&cx.erase())?));
    let check = |found: &Marched<_>| {
        assert!((length_of(found) / length - 1.0).abs() < 1e-3 && found.t.len() > 5_000_000)
    };
    match row["op"] {
        "ray_samples" => Ok(bench.measure(name, samples, check)),
        "ray_voxels" => Ok(bench.measure(name, voxels, check)),
        _ => composite(bench, name, (&met).into(), [origins.len(), met.t.len()]),
    }
}

/// All colours are 1, so a ray's equal its opacity.
fn composite(
    bench: &mut Bench,
    name: &str,
    samples: RaySamples<'_>,
    [rays, len]: [usize; 2],
) -> Result<Option<Measured>> {
    let densities = bench
        .cx
        .upload(&Vec::from_iter(Random(2).points(len).iter().map(|[share]| 20.0 * share)))?;
    let (colours, pulls) = (
        bench.cx.upload(&vec![1.0; CHANNELS * len])?,
        bench.cx.upload(&vec![1.0; CHANNELS * rays])?,
    );
    let (opacity, colours) = (Opacity::Densities(&densities), Features::new(&colours, CHANNELS));
    let call = |cx: &cuscratch::AnyContext| {
        let backward = || {
            volume::composite_backward(
                cx,
                samples,
                opacity,
                colours,
                Default::default(),
                Upstream::default().with_features(&pulls),
            )
        };
        Ok((
            volume::composite(cx, samples, opacity, colours, Default::default())?,
            name.ends_with("train").then(backward).transpose()?,
        ))
    };
    Ok(bench.measure(name, call, |(seen, _)| {
        let (colours, opacity) = (seen.features.to_vec().unwrap(), seen.opacity.to_vec().unwrap());
        assert!(
            colours
                .chunks(CHANNELS)
                .zip(&opacity)
                .all(|(colour, opacity)| (colour[1] - opacity).abs() < 1e-5)
        );
        assert!(opacity.iter().any(|&opacity| opacity > 0.5));
    }))
}
