//! `cuscratch fuse`

mod agreement;

use std::path::PathBuf;

use agreement::Placed;
use anyhow::{Context as _, Result, ensure};
use clap::Args;
use cuscratch::formats::{self, Attribute, Geometry};
use cuscratch::prelude::*;
use cuscratch::volume::{Camera, DepthFrames, Map, MapOptions, Pose};
use glam::DMat4;
use rayon::prelude::*;

use crate::input::{Frame, check_order, is_nvdb, numbers, positive, reading};
use crate::output::{Outputs, map_path};
use crate::progress;
use crate::report::Report;
use crate::runner::{CliContext, Runner};
use crate::solid::{Joined, Measures};

/// By default a voxel is about as wide as so many pixels, at the median depth.
const PIXELS_OF_VOXEL: f64 = 5.0;
/// So many pairs of frames are looked at first, each up to [`APART`] frames apart.
const PAIRS: usize = 4;
const APART: usize = 10;

#[derive(Args)]
pub(crate) struct Arguments {
    /// 16-bit images, in the order of the poses
    #[arg(value_name = "DEPTH.png", required = true)]
    frames: Vec<PathBuf>,
    /// A camera-to-world pose for each frame: a .npy of (F, 4, 4), Open3D's .log, or TUM's rows of eight
    #[arg(long, value_name = "POSES")]
    poses: PathBuf,
    /// In pixels
    #[arg(long, value_name = "FX,FY,CX,CY", value_parser = numbers::<4>)]
    camera: [f64; 4],
    /// A mesh, or the map itself
    #[arg(short, long, value_name = "OUT.ply|obj|stl|nvdb", value_parser = map_path)]
    output: PathBuf,
    /// [default: about 5 pixels, at the median depth]
    #[arg(long, value_name = "S", value_parser = positive)]
    voxel_size: Option<f64>,
    /// How many of an image's numbers make one unit of the poses. TUM's have 5000
    #[arg(long, value_name = "N", default_value = "1000", value_parser = positive)]
    depth_scale: f64,
    /// Leave out greater depths
    #[arg(long, value_name = "D", value_parser = positive)]
    max_depth: Option<f64>,
    /// A PNG or a JPEG for each frame, aligned to it
    #[arg(long, value_name = "IMAGE", num_args = 1..)]
    colors: Vec<PathBuf>,
}

pub(super) fn run(runner: &Runner, arguments: &Arguments) -> Result<Report> {
    let Arguments { frames, poses, colors, output, .. } = arguments;
    let outputs =
        Outputs::new(&[output], &Vec::from_iter(frames.iter().chain(colors).chain([poses])))?;
    let (cameras, matrices) = arguments.cameras()?;
    let pairs = arguments.some_pairs(&matrices)?;
    let voxel_size = arguments.voxel_size.map_or_else(|| arguments.usual_voxel_size(&pairs), Ok)?;
    agreement::check(&pairs, arguments.camera).with_context(|| poses.display().to_string())?;
    let timed = runner.time_any(|cx| arguments.fuse(cx, &cameras, voxel_size))?;
    let (cx, map) = (&runner.cx, &timed.result);
    let fused = map.grid(cx)?;
    ensure!(
        fused.grids.voxel_count() > 0,
        "no frame has a reading; check --depth-scale and --max-depth"
    );
    let report = Report::default()
        .with("frames", frames.len())
        .with("voxel_size", voxel_size)
        .with("voxels", fused.grids.voxel_count());

    let report = if is_nvdb(output) {
        outputs.write(output, |place| map.save(cx, place))?;
        timed.report(fused.grids.bytes().len()).and(report)
    } else {
        let found =
            surface::marching_cubes(cx, &fused.grids, &fused.distances, Default::default())?;
        let mesh = Joined::new(&found)?;
        ensure!(
            !mesh.triangles.is_empty(),
            "the frames give no surface at a --voxel-size of {voxel_size}"
        );
        let report =
            timed.report(mesh.bytes()).and(report).and(mesh.report(&Measures::of(mesh.view())));
        let mut mesh = Geometry::new(mesh.positions, mesh.triangles);
        if !colors.is_empty() {
            let colors = topology::sample(
                cx,
                &fused.grids,
                &found.vertices,
                Features::new(&fused.features, 3),
            )?
            .to_vec()?;
            let colors = colors.into_iter().map(|part| f64::from(part).clamp(0.0, 1.0));
            mesh = mesh.with_attribute(Attribute::new("color", 3, colors.collect()));
        }
        outputs.write_geometry(output, mesh)?;
        report
    };
    outputs.finish()?;
    Ok(runner.device_report().and(report))
}

impl Arguments {
    /// One for each frame, and their poses.
    fn cameras(&self) -> Result<(Vec<Camera>, Vec<DMat4>)> {
        let (frames, colors, name) = (self.frames.len(), self.colors.len(), self.poses.display());
        ensure!([0, frames].contains(&colors), "there are {colors} --colors for {frames} frames");
        check_order(&self.frames).and_then(|()| check_order(&self.colors))?;
        let matrices = reading(&self.poses, || formats::read_poses(&self.poses))?;
        ensure!(
            matrices.len() == frames,
            "{name}: it has {} poses for {frames} frames; give exactly one for each, in their order",
            matrices.len()
        );
        let camera = |(frame, rows)| {
            let pose = Pose::new(rows).with_context(|| format!("{name}: frame {frame}"))?;
            Ok(Camera::new(self.camera, pose))
        };
        let cameras = matrices.iter().copied().enumerate().map(camera).collect::<Result<_>>()?;
        Ok((
            cameras,
            matrices.iter().map(|rows| DMat4::from_cols_array_2d(rows).transpose()).collect(),
        ))
    }

    /// From all through the frames. Each must fit the camera.
    fn some_pairs(&self, poses: &[DMat4]) -> Result<Vec<[Placed; 2]>> {
        let ([fx, fy, cx, cy], apart) = (self.camera, APART.min(poses.len() / 2));
        let read = |at: usize| {
            let frame = Frame::read(&self.frames[at], self.depth_scale, None)?;
            let ([height, width], name) = (frame.size, self.frames[at].display());
            let is_central = |centre: f64, side: usize| (centre / side as f64 - 0.5).abs() <= 0.2;
            ensure!(
                fx > 0.0 && fy > 0.0 && is_central(cx, width) && is_central(cy, height),
                "{name}: --camera is not FX,FY,CX,CY in pixels for its {width} x {height}, with a centre near the middle"
            );
            Ok((frame, poses[at]))
        };
        let starts = poses.len() - apart;
        (0..starts)
            .step_by(starts.div_ceil(PAIRS))
            .map(|at| Ok([read(at)?, read(at + apart)?]))
            .collect()
    }

    fn max_depth(&self) -> f32 {
        self.max_depth.unwrap_or(f64::INFINITY) as f32
    }

    /// It has one digit.
    fn usual_voxel_size(&self, pairs: &[[Placed; 2]]) -> Result<f64> {
        let depths = pairs.as_flattened().iter().flat_map(|(frame, _)| frame.depth.iter().copied());
        let mut depths =
            Vec::from_iter(depths.filter(|&depth| depth > 0.0 && depth <= self.max_depth()));
        ensure!(
            !depths.is_empty(),
            "no frame has a reading, of those that would give a --voxel-size; check --depth-scale and --max-depth"
        );
        let middle = depths.len() / 2;
        let median = f64::from(*depths.select_nth_unstable_by(middle, f32::total_cmp).1);
        Ok(format!("{:.0e}", PIXELS_OF_VOXEL * median / self.camera[0]).parse()?)
    }

    fn fuse(
        &self,
        cx: &CliContext,
        cameras: &[Camera],
        voxel_size: f64,
    ) -> Result<Map<cuscratch::AnyBuffer>> {
        let channels = if self.colors.is_empty() { 0 } else { 3 };
        let mut map = Map::new(
            cx,
            Transform::new(voxel_size, 0.0)?,
            MapOptions::default().with_channels(channels),
        )?;
        let (bar, mut first_size) = (progress::Bar::over(self.frames.len(), "frames"), None);
        // Decoding takes longer than fusing on a GPU, so all threads share it.
        for batch in Vec::from_iter(0..self.frames.len()).chunks(2 * rayon::current_num_threads()) {
            let read = batch
                .par_iter()
                .map(|&at| Frame::read(&self.frames[at], self.depth_scale, self.colors.get(at)));
            for (&at, frame) in batch.iter().zip(Vec::from_par_iter(read)) {
                let (Frame { size, depth, colors }, name) = (frame?, self.frames[at].display());
                ensure!(
                    size == *first_size.get_or_insert(size),
                    "{name}: its size is not the first frame's, so --camera cannot fit both"
                );
                let (depth, colors) = (cx.upload(&depth)?, cx.upload(&colors)?);
                let frame = DepthFrames::new(&depth, size, &cameras[at..=at])
                    .with_max_depth(self.max_depth());
                map.fuse_depth(cx, frame.with_features(Features::new(&colors, channels)))
                    .with_context(|| name.to_string())?;
                bar.advance();
            }
        }
        Ok(map)
    }
}
