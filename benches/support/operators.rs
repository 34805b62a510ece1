//! One call of each operator, on inputs of any size.

use bytemuck::Pod;
use cuscratch::bvh::{FpsMode, FpsOptions, Heads, KnnOptions, MlsOptions, Upstream};
use cuscratch::prelude::*;
use cuscratch::topology::Reduction;
use cuscratch::{AnyBuffer, AnyContext, Result};

use super::random::Random;

/// Made on the CPU, so that no kernel runs before the operator's own.
pub(crate) struct Inputs {
    points: Buffer<[f32; 3]>,
    offsets: Offsets,
    grids: GridBatch,
    keep: Buffer<u8>,
    of_voxels: Buffer<f32>,
    vertices: Buffer<[f32; 3]>,
    triangles: Buffer<[u32; 3]>,
}

impl Inputs {
    /// Two clouds of about `len` points in all, at one density, and a strip of `len / 16`
    /// triangles.
    pub(crate) fn new(cx: &Context, len: usize, seed: u64) -> Result<Self> {
        let (random, side) = (&mut Random(seed), (len as f32).cbrt());
        let points = Vec::from_iter(
            random.points::<3>(len).into_iter().map(|point| point.map(|c| c * side)),
        );
        let offsets = Offsets::from_counts([len / 3, len - len / 3])?;
        let grids = topology::from_points(
            &Context::new(Stream::host()),
            (&points, &offsets),
            Transform::IDENTITY,
        )?;
        let corners =
            (0..len as u32 / 16 + 2).map(|i| [0.37 * (i / 2) as f32, 5.3 * (i % 2) as f32, 0.21]);
        let triangles = (0..len as u32 / 16).map(|i| [i, i + 1, i + 2]);
        Ok(Self {
            points: cx.upload(&points)?,
            keep: cx.upload(&Vec::from_iter(
                (0..grids.voxel_count()).map(|_| random.next() as u8 % 2),
            ))?,
            of_voxels: cx.upload(&random.numbers(grids.voxel_count()))?,
            vertices: cx.upload(&Vec::from_iter(corners))?,
            triangles: cx.upload(&Vec::from_iter(triangles))?,
            grids: grids.copy_to(cx)?,
            offsets,
        })
    }
}

pub(crate) enum Output {
    Grids(GridBatch<AnyBuffer>),
    Exact(Buffer<u8, AnyBuffer>),
    Rounded(Buffer<f32, AnyBuffer>),
}

impl Output {
    fn exact(buffer: Buffer<impl Pod, AnyBuffer>) -> Result<Self> {
        buffer.cast().map(Self::Exact)
    }

    /// Whether the two are equal, as far as back ends must be.
    pub(crate) fn agrees_with(&self, other: &Self) -> Result<bool> {
        Ok(match (self, other) {
            (Self::Grids(a), Self::Grids(b)) => a.to_bytes()? == b.to_bytes()?,
            (Self::Exact(a), Self::Exact(b)) => a.to_vec()? == b.to_vec()?,
            (Self::Rounded(a), Self::Rounded(b)) => {
                let is_near = |(a, b): (f32, f32)| (a - b).abs() <= 1e-3 * b.abs().max(1.0);
                a.len() == b.len() && a.to_vec()?.into_iter().zip(b.to_vec()?).all(is_near)
            }
            _ => false,
        })
    }
}

pub(crate) const OPERATORS: [&str; 21] = [
    "from_points",
    "from_mesh",
    "refine",
    "coarsen",
    "dilate",
    "conv_grid",
    "prune",
    "merge",
    "lookup",
    "inject",
    "kernel_map",
    "pool",
    "sample",
    "splat",
    "coordinates",
    "stencil",
    "knn",
    "mls",
    "displaced",
    "fps",
    "fps_full_scan",
];

pub(crate) fn run(operator: &str, cx: &AnyContext, inputs: &Inputs) -> Result<Output> {
    let Inputs { grids, offsets, of_voxels, .. } = inputs;
    let (points, flat) = ((&inputs.points, offsets), inputs.points.view().cast::<f32>()?);
    let (on_points, on_voxels) = (Features::new(flat, 3), Features::new(of_voxels, 1));
    let blocks = || vbm::build(cx, grids, Default::default());
    let sample = |count: usize, mode| {
        Output::exact(bvh::fps(cx, points, count, FpsOptions::default().with_mode(mode))?.indices)
    };
    match operator {
        "from_points" => topology::from_points(cx, points, Transform::IDENTITY).map(Output::Grids),
        "from_mesh" => {
            let mesh = Mesh::new(&inputs.vertices, &inputs.triangles)?;
            let band = topology::from_mesh_with_distances(
                cx,
                &mesh,
                Transform::IDENTITY,
                Default::default(),
                cx.output(),
            )?;
            Ok(Output::Rounded(band.distances))
        }
        "refine" => topology::refine(cx, grids, 2).map(Output::Grids),
        "coarsen" => topology::coarsen(cx, grids, 2).map(Output::Grids),
        "dilate" => topology::dilate(cx, grids, Neighbors::Vertex).map(Output::Grids),
        "conv_grid" => topology::conv_grid(cx, grids, 5, 3).map(Output::Grids),
        "prune" => topology::prune(cx, grids, &inputs.keep).map(Output::Grids),
        "merge" => topology::merge(cx, &[grids, grids]).map(Output::Grids),
        "lookup" => Output::exact(topology::lookup_points(cx, grids, points)?),
        "inject" => Output::exact(topology::inject(cx, grids, grids, on_voxels, 0.0)?),
        "kernel_map" => Output::exact(topology::kernel_map(cx, grids, grids, 3, 1)?.sources),
        "pool" => {
            Output::exact(topology::pool(cx, grids, points, on_points, Reduction::Max)?.values)
        }
        "sample" => topology::sample(cx, grids, points, on_voxels).map(Output::Rounded),
        "splat" => topology::splat(cx, grids, points, on_points).map(Output::Rounded),
        "coordinates" => Output::exact(vbm::coordinates(cx, grids, &*blocks()?)?),
        "stencil" => Output::exact(vbm::stencil(
            cx,
            grids,
            &*blocks()?,
            of_voxels,
            &[[[0.3; 3]; 3]; 3],
            1.0,
        )?),
        "knn" => Output::exact(
            bvh::knn(cx, &bvh::build(cx, points)?, points, 8, KnnOptions::default())?.indices,
        ),
        "mls" => {
            let (tree, options) = (bvh::build(cx, points)?, MlsOptions::default().scale_free());
            let fit = bvh::mls(cx, &tree, points, on_points, options)?;
            let upstream = Upstream::new(&fit.indices, flat);
            Ok(Output::Rounded(
                bvh::mls_backward(cx, &tree, points, on_points, options, upstream)?.features,
            ))
        }
        "displaced" => {
            let (tree, shape) = (bvh::build(cx, points)?, Heads::new(offsets, 1, 3, 8)?);
            Ok(Output::Rounded(
                bvh::interpolate_displaced(cx, &tree, &shape, &inputs.points, flat)?.values,
            ))
        }
        "fps" => sample(offsets.total() / 20, FpsMode::ExactBucketed),
        "fps_full_scan" => sample(20, FpsMode::ExactFullScan),
        other => panic!("no operator is called {other}"),
    }
}
