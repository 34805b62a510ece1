//! The VoxelBlockManager.

use std::array;

use cuscratch_alloc::Result;
use cuscratch_topology::{AsGrids, Neighbors};
use cuscratch_vbm::{self as vbm, BlockManager, BlockOptions, Blocks};
use tch::Tensor;

use crate::call::{OrError, floats, tensor};
use crate::shim::attach;
use crate::{Grid, Ops, TorchBuffer};

/// The VoxelBlockManager. R is the number of the blocks' [rows](Blocks::rows).
impl Ops {
    /// As [`vbm::build`].
    pub fn build_blocks(
        &self,
        grids: &impl AsGrids,
        options: BlockOptions,
    ) -> Result<BlockManager<TorchBuffer>> {
        let grids = grids.as_grids();
        vbm::build(&self.on(grids.device())?.cx, grids, options)
    }

    /// As [`Blocks::rebuild`].
    pub fn rebuild_blocks(&self, blocks: &mut Blocks, grids: &impl AsGrids) -> Result<()> {
        let grids = grids.as_grids();
        blocks.rebuild(&self.on(grids.device())?.cx, grids)
    }

    /// As [`vbm::coordinates`]: `(R, 3)` int32.
    pub fn block_coordinates(&self, grids: &impl AsGrids, blocks: &Blocks) -> Result<Tensor> {
        let grids = grids.as_grids();
        let voxels = vbm::coordinates(&self.on(grids.device())?.cx, grids, blocks)?;
        tensor::<i32>(voxels.cast()?, &[blocks.rows().len()], &[3])
    }

    /// As [`vbm::leaf_offsets`]: `(R, 2)` int32.
    pub fn leaf_offsets(&self, grids: &impl AsGrids, blocks: &Blocks) -> Result<Tensor> {
        let grids = grids.as_grids();
        let places = vbm::leaf_offsets(&self.on(grids.device())?.cx, grids, blocks)?;
        tensor::<i32>(places.cast()?, &[blocks.rows().len()], &[2])
    }

    /// As [`vbm::neighbors`]: `(R, 6)`, `(R, 18)` or `(R, 26)` int64.
    pub fn neighbors(
        &self,
        grids: &impl AsGrids,
        blocks: &Blocks,
        neighbors: Neighbors,
    ) -> Result<Tensor> {
        let grids = grids.as_grids();
        let rows = vbm::neighbors(&self.on(grids.device())?.cx, grids, blocks, neighbors)?;
        tensor(rows, &[blocks.rows().len()], &[neighbors.offsets().count()])
    }

    /// As [`vbm::stencil`]: `(R,)` from `(V,)` values. The gradient reaches `values`.
    pub fn stencil(
        &self,
        grids: &Grid,
        blocks: &Blocks,
        values: &Tensor,
        weights: &[[[f32; 3]; 3]; 3],
        background: f32,
    ) -> Result<Tensor> {
        let call = self.on(grids.device())?;
        let (given, rows) = (call.floats("values", values)?, blocks.rows());
        given.check_shape(&[grids.voxel_count()])?;
        let sums = vbm::stencil(&call.cx, grids, blocks, given.view()?, weights, background)?;

        let mut sums = floats(sums, given.kind, &[rows.len()], &[])?;
        let (ops, grids) = (self.clone(), grids.clone());
        let mirrored = array::from_fn(|x| {
            array::from_fn(|y| array::from_fn(|z| weights[2 - x][2 - y][2 - z]))
        });
        attach(&[values], &[], &mut [&mut sums], move |backward| {
            let padding = [rows.start as i64, (grids.voxel_count() - rows.end) as i64];
            let upstream = backward.single(&ops)?.1.f_constant_pad_nd(padding).or_error()?;
            let all = ops.build_blocks(&grids, BlockOptions::default())?;
            Ok(vec![Some(ops.stencil(&grids, &all, &upstream, &mirrored, 0.0)?)])
        })?;
        Ok(sums)
    }
}
