//! `cuscratch voxelize`

use std::mem;
use std::num::NonZeroU32;
use std::path::PathBuf;

use anyhow::{Context as _, Result};
use clap::Args;
use cuscratch::AnyBuffer;
use cuscratch::prelude::*;

use crate::read::Geometry;
use crate::report::Report;
use crate::runner::{CliContext, Runner};

#[derive(Args)]
pub(crate) struct Arguments {
    /// Voxel coordinates (integer .npy), or points (float .npy, .xyz, .csv, .ply)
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
        };
        let offsets = Offsets::from_counts(inputs.iter().map(|input| input.positions().len()))?;
        let transforms =
            inputs.iter().map(|input| arguments.transform(input)).collect::<Result<_, _>>()?;
        Ok(Self { rows, offsets, transforms })
    }

    fn voxelize(&self, cx: &CliContext) -> cuscratch::Result<GridBatch<AnyBuffer>> {
        let Self { rows, offsets, transforms } = self;
        match rows {
            Rows::Voxels(ijk) => topology::from_ijk(cx, (ijk, offsets), transforms),
            Rows::Singles(points) => topology::from_points(cx, (points, offsets), transforms),
            Rows::Doubles(points) => topology::from_points(cx, (points, offsets), transforms),
        }
    }
}

pub(super) fn run(runner: &Runner, arguments: &Arguments) -> Result<Report> {
    let inputs =
        arguments.inputs.iter().map(|path| Geometry::read(path)).collect::<Result<Vec<_>>>()?;
    let timed = (|| {
        let groups = inputs.chunk_by(|a, b| mem::discriminant(a) == mem::discriminant(b));
        let groups = groups.map(|inputs| Group::upload(&runner.cx, inputs, arguments));
        let groups = groups.collect::<cuscratch::Result<Vec<_>>>()?;
        runner.time(|cx| match &groups[..] {
            [only] => only.voxelize(cx),
            _ => {
                let batches =
                    groups.iter().map(|group| group.voxelize(cx)).collect::<Result<Vec<_>, _>>()?;
                topology::concat(cx, &Vec::from_iter(batches.iter().map(AsRef::as_ref)))
            }
        })
    })();
    super::save(
        runner,
        &timed.with_context(|| super::listed(&arguments.inputs))?,
        &arguments.output,
    )
}
