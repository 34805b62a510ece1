//! Grids from grids.

use cuscratch_alloc::{Device, Result};
use cuscratch_topology::{
    self as topology, AsGrids, ConvGeometry, Grids, IndexBox, Neighbors, Pass, PerAxis,
};
use tch::{Kind, Tensor};

use crate::call::Call;
use crate::{Grid, Ops};

/// The result of [`Ops::prune_with_rows`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Pruned {
    /// The voxels that were kept.
    pub grids: Grid,
    /// For each of them, the row that it had, so that `features.index_select(0, &rows)` follows.
    pub rows: Tensor,
}

/// The result of [`Ops::merge_with_rows`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Merged {
    /// The union.
    pub grids: Grid,
    /// For each of the batches, where each of its rows is in the union, as `index_add` takes them.
    pub rows: Vec<Tensor>,
}

/// Grids from grids.
impl Ops {
    /// As [`topology::chain`].
    pub fn chain(&self, grids: &impl AsGrids, passes: &[Pass]) -> Result<Grid> {
        let grids = grids.as_grids();
        Ok(topology::chain(&self.on(grids.device())?.cx, grids, passes)?.into())
    }

    /// As [`topology::refine`].
    pub fn refine(&self, grids: &impl AsGrids, factor: impl PerAxis<u32>) -> Result<Grid> {
        self.chain(grids, &[Pass::refine(factor)])
    }

    /// As [`topology::coarsen`].
    pub fn coarsen(&self, grids: &impl AsGrids, factor: impl PerAxis<u32>) -> Result<Grid> {
        self.chain(grids, &[Pass::coarsen(factor)])
    }

    /// As [`topology::dilate`].
    pub fn dilate(&self, grids: &impl AsGrids, neighbors: Neighbors) -> Result<Grid> {
        self.chain(grids, &[Pass::dilate(neighbors)])
    }

    /// As [`topology::dilate_by`].
    pub fn dilate_by(
        &self,
        grids: &impl AsGrids,
        neighbors: Neighbors,
        radius: u32,
    ) -> Result<Grid> {
        self.chain(grids, &[Pass::dilate_by(neighbors, radius)])
    }

    /// As [`topology::box_dilate`].
    pub fn box_dilate(
        &self,
        grids: &impl AsGrids,
        low: impl PerAxis<i32>,
        high: impl PerAxis<i32>,
    ) -> Result<Grid> {
        self.chain(grids, &[Pass::box_dilate(low, high)])
    }

    /// As [`topology::conv_grid`].
    pub fn conv_grid(
        &self,
        grids: &impl AsGrids,
        kernel: impl PerAxis<u32>,
        stride: impl PerAxis<u32>,
    ) -> Result<Grid> {
        self.chain(grids, &[Pass::conv(kernel, stride)])
    }

    /// As [`topology::conv_transpose_grid`].
    pub fn conv_transpose_grid(
        &self,
        grids: &impl AsGrids,
        kernel: impl PerAxis<u32>,
        stride: impl PerAxis<u32>,
    ) -> Result<Grid> {
        self.chain(grids, &[Pass::conv_transpose(kernel, stride)])
    }

    /// As [`topology::conv_grid_with`].
    pub fn conv_grid_with(&self, grids: &impl AsGrids, geometry: ConvGeometry) -> Result<Grid> {
        self.chain(grids, &[Pass::conv_with(geometry)])
    }

    /// As [`topology::conv_transpose_grid_with`].
    pub fn conv_transpose_grid_with(
        &self,
        grids: &impl AsGrids,
        geometry: ConvGeometry,
    ) -> Result<Grid> {
        self.chain(grids, &[Pass::conv_transpose_with(geometry)])
    }

    /// As [`topology::prune`]. `keep` is `(V,)`, of bool or uint8.
    pub fn prune(&self, grids: &impl AsGrids, keep: &Tensor) -> Result<Grid> {
        let grids = grids.as_grids();
        let call = self.on(grids.device())?;
        let keep = call.input("keep", keep, &[Kind::Bool, Kind::Uint8])?;
        keep.check_shape(&[grids.voxel_count()])?;
        Ok(topology::prune(&call.cx, grids, keep.view()?)?.into())
    }

    /// As [`topology::prune_with_rows`].
    pub fn prune_with_rows(&self, grids: &impl AsGrids, keep: &Tensor) -> Result<Pruned> {
        let kept = self.prune(grids, keep)?;
        Ok(Pruned { rows: self.row_map(&kept, grids)?, grids: kept })
    }

    /// As [`topology::prune_leaves`]. `keep` is `(leaves, 8)` int64.
    pub fn prune_leaves(&self, grids: &impl AsGrids, keep: &Tensor) -> Result<Grid> {
        let grids = grids.as_grids();
        let call = self.on(grids.device())?;
        let keep = call.input("keep", keep, &[Kind::Int64])?;
        keep.check_shape(&[grids.leaf_count(), 8])?;
        Ok(topology::prune_leaves(&call.cx, grids, keep.view()?)?.into())
    }

    /// As [`topology::clip`].
    pub fn clip(&self, grids: &impl AsGrids, bounds: IndexBox) -> Result<Grid> {
        let grids = grids.as_grids();
        Ok(topology::clip(&self.on(grids.device())?.cx, grids, bounds)?.into())
    }

    /// As [`topology::intersect`].
    pub fn intersect(&self, grids: &impl AsGrids, other: &impl AsGrids) -> Result<Grid> {
        let (grids, other) = (grids.as_grids(), other.as_grids());
        Ok(topology::intersect(&self.on(grids.device())?.cx, grids, other)?.into())
    }

    /// As [`topology::subtract`].
    pub fn subtract(&self, grids: &impl AsGrids, other: &impl AsGrids) -> Result<Grid> {
        let (grids, other) = (grids.as_grids(), other.as_grids());
        Ok(topology::subtract(&self.on(grids.device())?.cx, grids, other)?.into())
    }

    /// As [`topology::merge`].
    pub fn merge(&self, batches: &[&Grids]) -> Result<Grid> {
        Ok(topology::merge(&self.on_first(batches)?.cx, batches)?.into())
    }

    /// As [`topology::merge_with_rows`].
    pub fn merge_with_rows(&self, batches: &[&Grids]) -> Result<Merged> {
        let grids = self.merge(batches)?;
        let rows =
            batches.iter().map(|batch| self.row_map(batch, &grids)).collect::<Result<_>>()?;
        Ok(Merged { grids, rows })
    }

    /// As [`topology::select`].
    pub fn select(&self, grids: &impl AsGrids, members: &[usize]) -> Result<Grid> {
        let grids = grids.as_grids();
        Ok(topology::select(&self.on(grids.device())?.cx, grids, members)?.into())
    }

    /// As [`topology::concat`]. With no batches, the result is on the CPU.
    pub fn concat(&self, batches: &[&Grids]) -> Result<Grid> {
        Ok(topology::concat(&self.on_first(batches)?.cx, batches)?.into())
    }

    fn on_first(&self, batches: &[&Grids]) -> Result<Call> {
        self.on(batches.first().map_or(Device::Cpu, |grids| grids.device()))
    }
}
