//! Grids of fixed capacity.

use cuscratch_alloc::Result;
use cuscratch_topology::{
    Capacity, FixedBatch, FixedGrids, Grids, Pass, Reduction, SampleOptions, Transform,
};
use cuscratch_vbm::{BlockOptions, FixedBlocks};
use tch::{Kind, Tensor};

use super::transfer::Direction;
use crate::call::{floats, refuse_gradient};
use crate::streams::from_tch;
use crate::{Batch, Grid, Grouped, Ops, TorchBuffer};

const NO_GRADIENT: &str =
    "no gradient passes grids of fixed capacity; detach it, or resolve the grids";

/// Grids of fixed capacity. Values have the capacity's rows.
///
/// torch's own waits know nothing of an [overflow](cuscratch_alloc::Error::Overflow). So a method that
/// gives a tensor waits for the host and fails with it, unless [value checks](Self::with_value_checks)
/// are off. Then only `fixed_batch` and `fixed_resolve` wait.
///
/// A rebuild would change the grids under a backward pass that is still due. So a tensor that needs
/// a gradient is refused: [`Self::fixed_resolve`] the grids first.
impl Ops {
    /// As [`FixedBatch::new`].
    ///
    /// ```
    /// # use cuscratch_topology::{Capacity, Transform};
    /// # let ops = cuscratch_torch::Ops::new();
    /// let points = tch::Tensor::rand([500, 3], tch::kind::FLOAT_CPU);
    /// let first = ops.from_points(&points, Transform::new(0.1, 0.0)?)?;
    /// let capacity = Capacity::of(&first).with_headroom(50);
    /// let mut grid = ops.fixed_batch(first.transforms(), capacity, points.device())?;
    ///
    /// ops.rebuild_from_points(&mut grid, &(&points * 0.5))?;
    /// assert!(grid.take_overflow()?.is_none());
    /// assert!(ops.fixed_resolve(&grid)?.voxel_count() <= 216);
    /// # Ok::<(), cuscratch_alloc::Error>(())
    /// ```
    pub fn fixed_batch(
        &self,
        transforms: impl AsRef<[Transform]>,
        capacity: Capacity,
        device: tch::Device,
    ) -> Result<FixedBatch<TorchBuffer>> {
        FixedBatch::new(&self.on(from_tch(device)?)?.cx, transforms, capacity)
    }

    /// As [`FixedGrids::rebuild_from_ijk`]. It takes only int32, since checking int64 would wait.
    pub fn rebuild_from_ijk<'a>(
        &self,
        grids: &mut FixedGrids,
        ijk: impl Into<Batch<'a>>,
    ) -> Result<()> {
        let call = self.on(grids.device())?;
        grids
            .rebuild_from_ijk(&call.cx, call.rows("ijk", ijk.into(), &[Kind::Int], &[3])?.ragged()?)
    }

    /// As [`FixedGrids::rebuild_from_points`].
    pub fn rebuild_from_points<'a>(
        &self,
        grids: &mut FixedGrids,
        points: impl Into<Batch<'a>>,
    ) -> Result<()> {
        let call = self.on(grids.device())?;
        let points = call.positions("points", points.into())?;
        with_points!(points, rows => grids.rebuild_from_points(&call.cx, rows))
    }

    /// As [`FixedGrids::rebuild_by`].
    pub fn rebuild_by(
        &self,
        grids: &mut FixedGrids,
        source: &FixedGrids,
        pass: Pass,
    ) -> Result<()> {
        grids.rebuild_by(&self.on(grids.device())?.cx, source, pass)
    }

    /// As [`FixedGrids::resolve`].
    pub fn fixed_resolve(&self, grids: &FixedGrids) -> Result<Grid> {
        Ok(grids.resolve(&self.on(grids.device())?.cx)?.into())
    }

    /// As [`Self::lookup`].
    pub fn fixed_lookup<'a>(
        &self,
        grids: &FixedGrids,
        ijk: impl Into<Batch<'a>>,
    ) -> Result<Tensor> {
        self.lookup(self.checked(grids)?, ijk)
    }

    /// As [`Self::lookup_points`].
    pub fn fixed_lookup_points<'a>(
        &self,
        grids: &FixedGrids,
        points: impl Into<Batch<'a>>,
    ) -> Result<Tensor> {
        self.lookup_points(self.checked(grids)?, points)
    }

    /// As [`Self::inject`].
    pub fn fixed_inject(
        &self,
        from: &FixedGrids,
        to: &FixedGrids,
        features: &Tensor,
        fill: f64,
    ) -> Result<Tensor> {
        refuse_gradient("features", features, NO_GRADIENT)?;
        self.injected(self.checked(from)?, self.checked(to)?, features, fill)
    }

    /// As [`Self::sample_with`].
    pub fn fixed_sample<'a>(
        &self,
        grids: &FixedGrids,
        points: impl Into<Batch<'a>>,
        features: &Tensor,
        options: SampleOptions,
    ) -> Result<Tensor> {
        self.fixed_transfer(Direction::ToPoints, grids, points.into(), features, options)
    }

    /// As [`Self::splat_with`].
    pub fn fixed_splat<'a>(
        &self,
        grids: &FixedGrids,
        points: impl Into<Batch<'a>>,
        features: &Tensor,
        options: SampleOptions,
    ) -> Result<Tensor> {
        self.fixed_transfer(Direction::ToVoxels, grids, points.into(), features, options)
    }

    /// As [`Self::pool`].
    pub fn fixed_pool<'a>(
        &self,
        grids: &FixedGrids,
        points: impl Into<Batch<'a>>,
        features: &Tensor,
        reduction: Reduction,
    ) -> Result<Tensor> {
        refuse_gradient("features", features, NO_GRADIENT)?;
        self.pool(self.checked(grids)?, points, features, reduction)
    }

    /// As [`Self::group_points`].
    pub fn fixed_group_points<'a>(
        &self,
        grids: &FixedGrids,
        points: impl Into<Batch<'a>>,
    ) -> Result<Grouped> {
        self.group_points(self.checked(grids)?, points)
    }

    /// As [`FixedBlocks::new`].
    pub fn fixed_blocks(
        &self,
        grids: &FixedGrids,
        options: BlockOptions,
    ) -> Result<FixedBlocks<TorchBuffer>> {
        FixedBlocks::new(&self.on(grids.device())?.cx, grids, options)
    }

    /// As [`FixedBlocks::rebuild`].
    pub fn rebuild_fixed_blocks(
        &self,
        blocks: &mut FixedBlocks<TorchBuffer>,
        grids: &FixedGrids,
    ) -> Result<()> {
        blocks.rebuild(&self.on(grids.device())?.cx, grids)
    }

    /// As [`Self::stencil`].
    pub fn fixed_stencil(
        &self,
        grids: &FixedGrids,
        blocks: &FixedBlocks<TorchBuffer>,
        values: &Tensor,
        weights: &[[[f32; 3]; 3]; 3],
        background: f32,
    ) -> Result<Tensor> {
        refuse_gradient("values", values, NO_GRADIENT)?;
        let call = self.on(grids.device())?;
        self.checked(grids)?;
        let given = call.floats("values", values)?;
        given.check_shape(&[grids.capacity().rows])?;
        let sums = blocks.stencil(&call.cx, grids, given.view()?, weights, background)?;
        floats(sums, given.kind, &given.shape, &[])
    }

    /// The padded grids, for the operators that [`FixedGrids`] has as methods.
    fn checked<'a>(&self, grids: &'a FixedGrids) -> Result<&'a Grids> {
        let cx = self.on(grids.device())?.cx;
        // SAFETY: this file hands them to no other operator.
        let padded = unsafe { grids.padded(cx.stream()) };
        if cx.checks_values() {
            cx.stream().synchronize()?;
        }
        Ok(padded)
    }

    fn fixed_transfer(
        &self,
        direction: Direction,
        grids: &FixedGrids,
        points: Batch<'_>,
        features: &Tensor,
        options: SampleOptions,
    ) -> Result<Tensor> {
        refuse_gradient("points", points.tensor, NO_GRADIENT)?;
        refuse_gradient("features", features, NO_GRADIENT)?;
        Ok(self.transferred(direction, self.checked(grids)?, points, features, options)?.0)
    }
}
