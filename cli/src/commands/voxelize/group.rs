//! Neighbouring inputs of one kind, which are voxelized in one call.

use anyhow::bail;
use cuscratch::prelude::*;
use cuscratch::{AnyBuffer, Result};

use crate::runner::CliContext;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Voxels,
    Points,
    Mesh,
}

/// The members that one file gives. A mesh is one.
pub(super) struct Input {
    pub(super) kind: Kind,
    pub(super) positions: Vec<[f64; 3]>,
    pub(super) triangles: Vec<[u32; 3]>,
    offsets: Offsets,
    pub(super) transforms: Vec<Transform>,
}

impl Input {
    pub(super) fn new(
        kind: Kind,
        positions: Vec<[f64; 3]>,
        triangles: Vec<[u32; 3]>,
        offsets: Offsets,
        transforms: Vec<Transform>,
    ) -> anyhow::Result<Self> {
        let values = if kind == Kind::Voxels { positions.as_flattened() } else { &[] };
        if let Some(at) = values.iter().position(|&value| f64::from(value as i32) != value) {
            bail!("row {}: {} does not fit a 32-bit coordinate", at / 3, values[at]);
        }
        Ok(Self { kind, positions, triangles, offsets, transforms })
    }
}

#[derive(Clone, Copy)]
pub(super) struct Settings {
    pub(super) band: f64,
    pub(super) with_distances: bool,
    pub(super) is_signed: bool,
}

/// Grids, and their distances if those were asked for.
pub(super) type Voxelized = (GridBatch<AnyBuffer>, Option<Buffer<f32, AnyBuffer>>);

pub(super) struct Group {
    rows: Rows,
    offsets: Offsets,
    transforms: Vec<Transform>,
}

enum Rows {
    Voxels(Buffer<[i32; 3], AnyBuffer>),
    Points(Buffer<[f64; 3], AnyBuffer>),
    Meshes(Buffer<[f64; 3], AnyBuffer>, Buffer<[u32; 3], AnyBuffer>, Offsets),
}

impl Group {
    pub(super) fn upload(cx: &CliContext, inputs: &[Input]) -> Result<Self> {
        let positions = || inputs.iter().flat_map(|input| &input.positions).copied();
        let points = || match inputs {
            [only] => cx.upload(&only.positions),
            _ => cx.upload(&Vec::from_iter(positions())),
        };
        let rows = match inputs[0].kind {
            Kind::Voxels => {
                Rows::Voxels(cx.upload(&Vec::from_iter(positions().map(|p| p.map(|c| c as i32))))?)
            }
            Kind::Points => Rows::Points(points()?),
            Kind::Mesh => {
                let triangles = Vec::from_iter(inputs.iter().map(|input| &input.triangles[..]));
                let offsets = Offsets::from_counts(triangles.iter().map(|member| member.len()))?;
                Rows::Meshes(points()?, cx.upload(&triangles.concat())?, offsets)
            }
        };
        let counts = inputs.iter().flat_map(|input| input.offsets.ranges().map(|rows| rows.len()));
        let transforms = inputs.iter().flat_map(|input| &input.transforms).copied().collect();
        Ok(Self { rows, offsets: Offsets::from_counts(counts)?, transforms })
    }

    pub(super) fn voxelize(&self, cx: &CliContext, settings: Settings) -> Result<Voxelized> {
        let Self { rows, offsets, transforms } = self;
        let grids = match rows {
            Rows::Voxels(ijk) => topology::from_ijk(cx, (ijk, offsets), transforms)?,
            Rows::Points(points) => topology::from_points(cx, (points, offsets), transforms)?,
            Rows::Meshes(vertices, triangles, triangle_offsets) => {
                let mesh = Mesh::new((vertices, offsets), (triangles, triangle_offsets))?;
                let options = MeshOptions::default().with_band(settings.band);
                if settings.is_signed {
                    let band = surface::signed_band(cx, &mesh, transforms, options)?;
                    return Ok((band.grids, Some(band.distances)));
                }
                if settings.with_distances {
                    let sidecar = cx.output();
                    let band = topology::from_mesh_with_distances(
                        cx, &mesh, transforms, options, sidecar,
                    )?;
                    return Ok((band.grids, Some(band.distances)));
                }
                topology::from_mesh(cx, &mesh, transforms, options)?
            }
        };
        Ok((grids, None))
    }
}
