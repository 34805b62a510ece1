//! The gradient of marching cubes for the values.

mod cuda;

use std::fmt;

use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::{AnyContext, Buffer, Context, Fenced, Result, ScratchBuffer, View};
use cuscratch_kernel::device_struct;
use cuscratch_kernel::internal::check_len;
use cuscratch_topology::{Grids, Transform};
use glam::Vec3;

use crate::AnyArray;
use crate::field::Placement;

device_struct! {
    /// The edge that a vertex lies on.
    #[derive(Clone, Copy, Pod, Zeroable)]
    #[repr(align(16))]
    pub(super) struct Crossing {
        pub(super) rows: [u32; 2],
        pub(super) member: u32,
        pub(super) axis: u32,
    }
}

/// Which two voxels each vertex of an [`Isosurface`](crate::Isosurface) lies between. It takes 16 bytes for each.
pub struct Crossings {
    edges: AnyArray<Crossing>,
    transforms: Vec<Transform>,
    voxels: usize,
    level: f32,
}

impl Crossings {
    pub(super) fn new(edges: AnyArray<Crossing>, grids: &Grids, level: f32) -> Self {
        Self { edges, transforms: grids.transforms().to_vec(), voxels: grids.voxel_count(), level }
    }
}

impl fmt::Debug for Crossings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Crossings({} vertices)", self.edges.len())
    }
}

/// The gradient of [`marching_cubes`](crate::marching_cubes) for the `values` that it was given, from `upstream`,
/// that of the vertices. Each vertex stays on its edge.
///
/// It takes no scratch for them, and does not wait. A GPU adds by atomics, so its rounding differs from run to run.
pub fn marching_cubes_backward<'a, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    crossings: &Crossings,
    values: impl Into<View<'a, f32>>,
    upstream: impl Into<View<'a, [f32; 3]>>,
) -> Result<Buffer<f32, O>> {
    let (values, upstream) = (
        values.into().fence("values", cx.stream())?,
        upstream.into().fence("upstream", cx.stream())?,
    );
    run(&cx.erase(), crossings, &values, &upstream)?.downcast()
}

fn run(
    cx: &AnyContext,
    crossings: &Crossings,
    values: &Fenced<'_, f32>,
    upstream: &Fenced<'_, [f32; 3]>,
) -> Result<AnyArray<f32>> {
    check_len("values", values.len(), &[crossings.voxels])?;
    check_len("upstream", upstream.len(), &[crossings.edges.len()])?;
    let (edges, mut sums) =
        (crossings.edges.view().fence("crossings", cx.stream())?, cx.output().zeros(values.len())?);
    if cx.stream().queue().is_some() {
        return cuda::backward(cx, crossings, values, upstream, &mut sums).map(|()| sums);
    }
    let (placements, level) =
        (Vec::from_iter(crossings.transforms.iter().map(Placement::of)), crossings.level);
    for (edge, &upstream) in edges.host().iter().zip(upstream.host()) {
        let step = placements[edge.member as usize].steps().col(edge.axis as usize).as_vec3();
        let [from, to] = edge.rows.map(|row| values.host()[row as usize]);
        let (gradient, share) =
            (step.dot(Vec3::from(upstream)) / (from - to), (level - from) / (to - from));
        sums.host_mut()[edge.rows[0] as usize] += gradient * (1.0 - share);
        sums.host_mut()[edge.rows[1] as usize] += gradient * share;
    }
    Ok(sums)
}
