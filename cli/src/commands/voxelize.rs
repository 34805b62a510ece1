//! `cuscratch voxelize`

use std::mem;
use std::num::NonZeroU32;
use std::path::PathBuf;

use anyhow::{Context as _, Result, ensure};
use clap::Args;
use cuscratch::AnyBuffer;
use cuscratch::prelude::*;
use cuscratch::topology::SaveOptions;

use crate::read::{self, Geometry};
use crate::report::Report;
use crate::runner::{CliContext, Runner, Timed};
use crate::write;

#[derive(Args)]
pub(crate) struct Arguments {
    /// Voxel coordinates (integer .npy), points (float .npy, .xyz, .csv, .ply), or meshes (.obj,
    /// .stl, .ply)
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<PathBuf>,
    #[arg(short, long, value_name = "OUT.nvdb")]
    output: PathBuf,
    /// In the inputs' units. Voxel coordinates always have size 1
    #[arg(long, value_name = "S", allow_negative_numbers = true, value_parser = positive, conflicts_with = "resolution")]
    voxel_size: Option<f64>,
    /// Voxels along the longest side of each input's box
    #[arg(long, value_name = "N", default_value = "128")]
    resolution: NonZeroU32,
    /// How far from a mesh a voxel may be, in voxels
    #[arg(long, value_name = "W", default_value = "3", allow_negative_numbers = true, value_parser = positive)]
    band: f64,
    /// Write each voxel's distance to its mesh as (V,) float32 in row order, or, to a .nvdb file,
    /// as float grids
    #[arg(long, value_name = "OUT.npy")]
    distances: Option<PathBuf>,
}

fn positive(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|&number: &f64| number.is_normal() && number > 0.0)
        .ok_or("expected a positive number")
}

impl Arguments {
    fn transform(&self, geometry: &Geometry) -> cuscratch::Result<Transform> {
        let fitted = || {
            let [min, max] = geometry.bounds()?;
            let longest = (0..3).map(|axis| max[axis] - min[axis]).fold(0.0, f64::max);
            (longest > 0.0).then(|| longest / f64::from(self.resolution.get()))
        };
        match geometry {
            Geometry::Voxels(_) => Ok(Transform::IDENTITY),
            _ => Transform::new(self.voxel_size.or_else(fitted).unwrap_or(1.0), 0.0),
        }
    }
}

/// Neighbouring inputs of one kind, on the device. They are voxelized in one call.
struct Group {
    rows: Rows,
    offsets: Offsets,
    transforms: Vec<Transform>,
}

enum Rows {
    Voxels(Buffer<[i32; 3], AnyBuffer>),
    Singles(Buffer<[f32; 3], AnyBuffer>),
    Doubles(Buffer<[f64; 3], AnyBuffer>),
    Meshes(Buffer<[f64; 3], AnyBuffer>, Buffer<[u32; 3], AnyBuffer>, Offsets),
}

impl Group {
    fn upload(
        cx: &CliContext,
        inputs: &[Geometry],
        arguments: &Arguments,
    ) -> cuscratch::Result<Self> {
        // Every kind of position converts to f64 and back exactly.
        let positions = || inputs.iter().flat_map(Geometry::positions);
        let rows = match inputs[0] {
            Geometry::Voxels(_) => {
                Rows::Voxels(cx.upload(&Vec::from_iter(positions().map(|p| p.map(|c| c as i32))))?)
            }
            Geometry::Singles(_) => {
                Rows::Singles(cx.upload(&Vec::from_iter(positions().map(|p| p.map(|c| c as f32))))?)
            }
            Geometry::Doubles(_) => Rows::Doubles(cx.upload(&Vec::from_iter(positions()))?),
            Geometry::Mesh { .. } => {
                let triangles = Vec::from_iter(inputs.iter().map(Geometry::triangles));
                let offsets = Offsets::from_counts(triangles.iter().map(|member| member.len()))?;
                Rows::Meshes(
                    cx.upload(&Vec::from_iter(positions()))?,
                    cx.upload(&triangles.concat())?,
                    offsets,
                )
            }
        };
        let offsets = Offsets::from_counts(inputs.iter().map(|input| input.positions().len()))?;
        let transforms =
            inputs.iter().map(|input| arguments.transform(input)).collect::<Result<_, _>>()?;
        Ok(Self { rows, offsets, transforms })
    }

    fn voxelize(&self, cx: &CliContext, arguments: &Arguments) -> cuscratch::Result<Voxelized> {
        let Self { rows, offsets, transforms } = self;
        let grids = match rows {
            Rows::Voxels(ijk) => topology::from_ijk(cx, (ijk, offsets), transforms)?,
            Rows::Singles(points) => topology::from_points(cx, (points, offsets), transforms)?,
            Rows::Doubles(points) => topology::from_points(cx, (points, offsets), transforms)?,
            Rows::Meshes(vertices, triangles, triangle_offsets) => {
                let mesh = Mesh::new((vertices, offsets), (triangles, triangle_offsets))?;
                let options = MeshOptions::default().with_band(arguments.band);
                if arguments.distances.is_some() {
                    let band = topology::from_mesh_with_distances(
                        cx,
                        &mesh,
                        transforms,
                        options,
                        cx.output(),
                    )?;
                    return Ok((band.grids, Some(band.distances)));
                }
                topology::from_mesh(cx, &mesh, transforms, options)?
            }
        };
        Ok((grids, None))
    }
}

/// Grids, and their distances if those were asked for.
type Voxelized = (GridBatch<AnyBuffer>, Option<Buffer<f32, AnyBuffer>>);

fn voxelize(
    runner: &Runner,
    inputs: &[Geometry],
    arguments: &Arguments,
) -> Result<Timed<Voxelized>> {
    let groups = inputs.chunk_by(|a, b| mem::discriminant(a) == mem::discriminant(b));
    let groups = groups.map(|inputs| Group::upload(&runner.cx, inputs, arguments));
    let groups = groups.collect::<cuscratch::Result<Vec<_>>>()?;
    runner.time(|cx| match &groups[..] {
        [only] => only.voxelize(cx, arguments),
        _ => {
            let batches = groups.iter().map(|group| group.voxelize(cx, arguments));
            let batches = batches.collect::<cuscratch::Result<Vec<_>>>()?;
            Ok((
                topology::concat(cx, &Vec::from_iter(batches.iter().map(|batch| &*batch.0)))?,
                None,
            ))
        }
    })
}

pub(super) fn run(runner: &Runner, arguments: &Arguments) -> Result<Report> {
    let [output, distances] = [Some(&arguments.output), arguments.distances.as_ref()]
        .map(|path| path.and_then(|path| std::path::absolute(path).ok()));
    ensure!(
        distances.is_none() || output != distances,
        "{}: it is named for both outputs",
        arguments.output.display()
    );
    let read = |path: &PathBuf| {
        let input = Geometry::read(path)?;
        let has_distances = matches!(input, Geometry::Mesh { .. });
        ensure!(
            has_distances || arguments.distances.is_none(),
            "{}: --distances needs meshes",
            path.display()
        );
        Ok(input)
    };
    let inputs = arguments.inputs.iter().map(read).collect::<Result<Vec<_>>>()?;
    let timed =
        voxelize(runner, &inputs, arguments).with_context(|| super::listed(&arguments.inputs))?;
    let (grids, distances) = &timed.result;
    let distances = distances.as_ref().map(Buffer::to_vec).transpose()?.unwrap_or_default();
    if let Some(path) = &arguments.distances {
        write::check_folder(&arguments.output)?;
        if read::extension(path) == "nvdb" {
            let widest = grids
                .transforms()
                .iter()
                .map(|transform| transform.voxel_size()[0])
                .fold(0.0, f64::max);
            let options = SaveOptions::default().with_name("distance");
            grids.save_values(
                path,
                &distances,
                options.with_background((arguments.band * widest) as f32),
            )?;
        } else {
            write::npy(path, &[distances.len()], &distances)?;
        }
    }
    let timing = timed.report(grids.bytes().len() + size_of_val(&distances[..]));
    super::save(runner, timing, grids, &arguments.output)
}
