//! Grids of fixed capacity.

use cuscratch_alloc::Result;
use cuscratch_topology::{AnyGrids, Capacity, Change, FixedBatch, Transform};
use tch::{Kind, Tensor};

use crate::streams::from_tch;
use crate::{Batch, Grid, Ops, TorchBuffer};

/// Grids of fixed capacity. No rebuild waits for the host. To [grow](FixedBatch::grow) a batch, give it
/// torch's [`context`](crate::context).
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
    /// assert_eq!(ops.coordinates(&grid)?.size(), [capacity.rows as i64, 3]);
    /// assert!(ops.resolve(&grid)?.voxel_count() <= 216);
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

    /// As [`FixedBatch::rebuild_from_ijk`]. It takes only int32, since checking int64 would wait.
    pub fn rebuild_from_ijk<'a>(
        &self,
        grids: &mut FixedBatch<TorchBuffer>,
        ijk: impl Into<Batch<'a>>,
    ) -> Result<()> {
        let call = self.on(grids.device())?;
        grids
            .rebuild_from_ijk(&call.cx, call.rows("ijk", ijk.into(), &[Kind::Int], &[3])?.ragged()?)
    }

    /// As [`FixedBatch::rebuild_from_points`].
    pub fn rebuild_from_points<'a>(
        &self,
        grids: &mut FixedBatch<TorchBuffer>,
        points: impl Into<Batch<'a>>,
    ) -> Result<()> {
        let call = self.on(grids.device())?;
        let points = call.positions("points", points.into())?;
        with_points!(points, rows => grids.rebuild_from_points(&call.cx, rows))
    }

    /// As [`FixedBatch::rebuild_by`]. The flags of a pruning are those of [`Self::prune`].
    pub fn rebuild_by<'a>(
        &self,
        grids: &mut FixedBatch<TorchBuffer>,
        source: &AnyGrids,
        change: impl Into<Change<'a, &'a Tensor>>,
    ) -> Result<()> {
        let call = self.on(grids.device())?;
        let flags;
        let change = match change.into() {
            Change::Pass(pass) => Change::Pass(pass),
            Change::Clip(bounds) => Change::Clip(bounds),
            Change::Merge(other) => Change::Merge(other),
            Change::Prune(keep) => {
                flags = call.flags(keep, source)?;
                Change::Prune(flags.view()?)
            }
        };
        grids.rebuild_by(&call.cx, source, change)
    }

    /// As [`FixedBatch::resolve`].
    pub fn resolve(&self, grids: &FixedBatch<TorchBuffer>) -> Result<Grid> {
        Ok(grids.resolve(&self.on(grids.device())?.cx)?.into())
    }
}
