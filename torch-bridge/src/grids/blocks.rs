//! The VoxelBlockManager.

use std::array;

use cuscratch_alloc::Result;
use cuscratch_topology::{AnyGrids, Neighbors};
use cuscratch_vbm::{self as vbm, BlockManager, BlockOptions, Blocks};
use tch::Tensor;

use crate::call::{OrError, floats, tensor};
use crate::shim::{attach, is_recorded};
use crate::{Ops, TorchBuffer};

/// The VoxelBlockManager. R is the number of the blocks' [rows](Blocks::rows).
impl Ops {
    /// As [`vbm::build`].
    pub fn build_blocks(
        &self,
        grids: &AnyGrids,
        options: BlockOptions,
    ) -> Result<BlockManager<TorchBuffer>> {
        vbm::build(&self.on(grids.device())?.cx, grids, options)
    }

    /// As [`BlockManager::rebuild`].
    pub fn rebuild_blocks(
        &self,
        blocks: &mut BlockManager<TorchBuffer>,
        grids: &AnyGrids,
    ) -> Result<()> {
        blocks.rebuild(&self.on(grids.device())?.cx, grids)
    }

    /// As [`vbm::leaf_offsets`]: `(R, 2)` int32.
    pub fn leaf_offsets(&self, grids: &AnyGrids, blocks: &Blocks) -> Result<Tensor> {
        let places = vbm::leaf_offsets(&self.over(grids)?.cx, grids, blocks)?;
        tensor::<i32>(places.cast()?, &[blocks.rows().len()], &[2])
    }

    /// As [`vbm::neighbors`]: `(R, 6)`, `(R, 18)` or `(R, 26)` int64.
    pub fn neighbors(
        &self,
        grids: &AnyGrids,
        blocks: &Blocks,
        neighbors: Neighbors,
    ) -> Result<Tensor> {
        let rows = vbm::neighbors(&self.over(grids)?.cx, grids, blocks, neighbors)?;
        tensor(rows, &[blocks.rows().len()], &[neighbors.offsets().count()])
    }

    /// As [`vbm::stencil`]: `(R,)` from `(V,)` values. The gradient reaches `values`.
    pub fn stencil(
        &self,
        grids: &AnyGrids,
        blocks: &Blocks,
        values: &Tensor,
        weights: &[[[f32; 3]; 3]; 3],
        background: f32,
    ) -> Result<Tensor> {
        let call = self.over(grids)?;
        let (given, rows) = (call.floats("values", values)?, blocks.rows());
        given.check_shape(&[grids.rows()])?;
        let sums = vbm::stencil(&call.cx, grids, blocks, given.view()?, weights, background)?;

        let mut sums = floats(sums, given.kind, &[rows.len()], &[])?;
        if !is_recorded(&[values]) {
            return Ok(sums);
        }
        let (ops, grids) = (self.with_value_checks(false), grids.snapshot(&call.cx)?);
        let mirrored = array::from_fn(|x| {
            array::from_fn(|y| array::from_fn(|z| weights[2 - x][2 - y][2 - z]))
        });
        attach(&[values], &[], &mut [&mut sums], move |backward| {
            let padding = [rows.start as i64, (grids.rows() - rows.end) as i64];
            let upstream = backward.single(&ops)?.1.f_constant_pad_nd(padding).or_error()?;
            let all = ops.build_blocks(&grids, BlockOptions::default())?;
            Ok(vec![Some(ops.stencil(&grids, &all, &upstream, &mirrored, 0.0)?)])
        })?;
        Ok(sums)
    }
}
