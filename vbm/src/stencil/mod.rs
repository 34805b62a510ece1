//! A weighted sum over each voxel's 3 x 3 x 3 neighbourhood.

mod cpu;
mod cuda;

use cuscratch_alloc::{AnyContext, Buffer, Context, Error, Result, ScratchBuffer, View};
use cuscratch_topology::AnyGrids;

use crate::{AnyArray, Blocks};

type Weights = [[[f32; 3]; 3]; 3];

/// For each of the blocks' [rows](Blocks::rows), the sum of `weights[1 + dx][1 + dy][1 + dz]` times
/// the value of the voxel that far away, or times `background` if that is not active.
///
/// `values` has one value for each voxel of the whole batch. The terms are added x-major, by fused
/// multiply-adds, so both back ends give the same bits.
///
/// ```
/// # use cuscratch_alloc::{Context, Stream};
/// # use cuscratch_topology::{self as topology, Transform};
/// # use cuscratch_vbm::{self as vbm, BlockOptions};
/// # let cx = Context::new(Stream::host());
/// let grid = topology::from_ijk(&cx, &[[0, 0, 0], [1, 0, 0]], Transform::IDENTITY)?;
/// let blocks = vbm::build(&cx, &grid, BlockOptions::default())?;
/// let mut forward_difference = [[[0.0; 3]; 3]; 3];
/// (forward_difference[1][1][1], forward_difference[2][1][1]) = (-1.0, 1.0);
/// let slopes = vbm::stencil(&cx, &grid, &blocks, &[1.0, 4.0], &forward_difference, 10.0)?;
/// assert_eq!(slopes.to_vec()?, [3.0, 6.0]);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn stencil<'a, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    grids: &AnyGrids,
    blocks: &Blocks,
    values: impl Into<View<'a, f32>>,
    weights: &[[[f32; 3]; 3]; 3],
    background: f32,
) -> Result<Buffer<f32, O>> {
    run(&cx.erase(), grids, blocks, values.into(), weights, background)?.downcast()
}

fn run(
    cx: &AnyContext,
    grids: &AnyGrids,
    blocks: &Blocks,
    values: View<'_, f32>,
    weights: &Weights,
    background: f32,
) -> Result<AnyArray<f32>> {
    if values.len() != grids.rows() {
        let reason = format!("there are {} for {} voxels", values.len(), grids.rows());
        return Err(Error::invalid("values", reason));
    }
    let (binding, values) =
        (blocks.bind(grids, cx.stream())?, values.fence("values", cx.stream())?);
    match cx.stream().queue() {
        None => cpu::stencil(cx, &binding, values.host(), weights, background),
        Some(_) => cuda::stencil(cx, &binding, &values, weights, background),
    }
}
