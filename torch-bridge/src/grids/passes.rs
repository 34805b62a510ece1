//! Grids from grids.

use cuscratch_alloc::{Device, Result};
use cuscratch_topology::{
    self as topology, ConvGeometry, Grids, IndexBox, Neighbors, Pass, PerAxis,
};
use tch::{Kind, Tensor};

use crate::call::Call;
use crate::{Grid, Ops};

/// Grids from grids.
impl Ops {
    /// As [`topology::chain`].
    pub fn chain(&self, grids: &Grids, passes: &[Pass]) -> Result<Grid> {
        Ok(topology::chain(&self.on(grids.device())?.cx, grids, passes)?.into())
    }

    /// As [`topology::refine`].
    pub fn refine(&self, grids: &Grids, factor: impl PerAxis<i64>) -> Result<Grid> {
        self.chain(grids, &[Pass::refine(factor)])
    }

    /// As [`topology::coarsen`].
    pub fn coarsen(&self, grids: &Grids, factor: impl PerAxis<i64>) -> Result<Grid> {
        self.chain(grids, &[Pass::coarsen(factor)])
    }

    /// As [`topology::dilate`].
    pub fn dilate(&self, grids: &Grids, neighbors: Neighbors) -> Result<Grid> {
        self.chain(grids, &[Pass::dilate(neighbors)])
    }

    /// As [`topology::dilate_by`].
    pub fn dilate_by(&self, grids: &Grids, neighbors: Neighbors, radius: u32) -> Result<Grid> {
        self.chain(grids, &[Pass::dilate_by(neighbors, radius)])
    }

    /// As [`topology::box_dilate`].
    pub fn box_dilate(
        &self,
        grids: &Grids,
        low: impl PerAxis<i32>,
        high: impl PerAxis<i32>,
    ) -> Result<Grid> {
        self.chain(grids, &[Pass::box_dilate(low, high)])
    }

    /// As [`topology::conv_grid`].
    pub fn conv_grid(
        &self,
        grids: &Grids,
        kernel: impl PerAxis<i64>,
        stride: impl PerAxis<i64>,
    ) -> Result<Grid> {
        self.chain(grids, &[Pass::conv(kernel, stride)])
    }

    /// As [`topology::conv_transpose_grid`].
    pub fn conv_transpose_grid(
        &self,
        grids: &Grids,
        kernel: impl PerAxis<i64>,
        stride: impl PerAxis<i64>,
    ) -> Result<Grid> {
        self.chain(grids, &[Pass::conv_transpose(kernel, stride)])
    }

    /// As [`topology::conv_grid_with`].
    pub fn conv_grid_with(&self, grids: &Grids, geometry: ConvGeometry) -> Result<Grid> {
        self.chain(grids, &[Pass::conv_with(geometry)])
    }

    /// As [`topology::prune`]. `keep` is `(V,)`, of bool or uint8.
    pub fn prune(&self, grids: &Grids, keep: &Tensor) -> Result<Grid> {
        let call = self.on(grids.device())?;
        Ok(topology::prune(&call.cx, grids, call.flags(keep, grids)?.view()?)?.into())
    }

    /// As [`topology::prune_leaves`]. `keep` is `(leaves, 8)` int64.
    pub fn prune_leaves(&self, grids: &Grids, keep: &Tensor) -> Result<Grid> {
        let call = self.on(grids.device())?;
        let keep = call.input("keep", keep, &[Kind::Int64])?;
        keep.check_shape(&[grids.leaf_count(), 8])?;
        Ok(topology::prune_leaves(&call.cx, grids, keep.view()?)?.into())
    }

    /// As [`topology::clip`].
    pub fn clip(&self, grids: &Grids, bounds: IndexBox) -> Result<Grid> {
        Ok(topology::clip(&self.on(grids.device())?.cx, grids, bounds)?.into())
    }

    /// As [`topology::intersect`].
    pub fn intersect(&self, grids: &Grids, other: &Grids) -> Result<Grid> {
        Ok(topology::intersect(&self.on(grids.device())?.cx, grids, other)?.into())
    }

    /// As [`topology::subtract`].
    pub fn subtract(&self, grids: &Grids, other: &Grids) -> Result<Grid> {
        Ok(topology::subtract(&self.on(grids.device())?.cx, grids, other)?.into())
    }

    /// As [`topology::merge`].
    pub fn merge(&self, batches: &[&Grids]) -> Result<Grid> {
        Ok(topology::merge(&self.on_first(batches)?.cx, batches)?.into())
    }

    /// As [`topology::select`].
    pub fn select(&self, grids: &Grids, members: &[usize]) -> Result<Grid> {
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
