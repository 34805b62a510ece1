//! Making sparse tensors. A grid has its own order of rows, so features must be moved into it.

use cuscratch_alloc::{Error, Result};
use cuscratch_network::{Shape, Voxelizer};
use cuscratch_topology::internal::runner;
use cuscratch_topology::{Reduction, Transform};
use tch::{Kind, Tensor};

use super::{Inputs, Site, SparseTensor};
use crate::call::OrError;
use crate::shim::uninspected;
use crate::{Batch, Grid, Ops, Voxelized, offsets};

const MOST_MEMBERS: i64 = 1 << 20;

/// Making one. `ops` says where the scratch of all later layers comes from.
impl SparseTensor {
    /// From `(V, C)` features that are in the order of the grid's rows already.
    pub fn new(ops: &Ops, grid: &Grid, features: &Tensor) -> Result<Self> {
        Self::at(ops, Site::new(grid.clone(), None, None), features.shallow_clone())
    }

    /// From points and their features, which are [pooled](Ops::pool) in each voxel.
    pub fn from_points<'a>(
        ops: &Ops,
        points: impl Into<Batch<'a>>,
        features: &Tensor,
        transforms: impl AsRef<[Transform]>,
        reduction: Reduction,
    ) -> Result<Self> {
        let points = points.into();
        let grid = ops.from_points(points, transforms)?;
        let rows = ops.lookup_points(&grid, points)?;
        let pooled = ops.with_value_checks(false).pool(&grid, points, features, reduction)?;
        Self::made_from(ops, grid, rows, pooled)
    }

    /// From a sweep's points, by [a detector's voxelizer](Ops::voxelize), with features of the type `kind`.
    /// Its [shape](Self::with_shape) is the voxelizer's box. A point that is dropped gets zeros from [`Self::at_inputs`].
    pub fn voxelize<'a>(
        ops: &Ops,
        points: impl Into<Batch<'a>>,
        voxelizer: &Voxelizer,
        kind: Kind,
    ) -> Result<Self> {
        let Voxelized { grids, features, rows, shape } = ops.voxelize(points, voxelizer, kind)?;
        Self::at(
            ops,
            Site::new(grids, Some(shape), Some(Inputs { rows: rows.into(), has_gaps: true })),
            features,
        )
    }

    /// Each input has one of `rows`, unless it is padding.
    fn made_from(ops: &Ops, grid: Grid, rows: Tensor, features: Tensor) -> Result<Self> {
        let inputs = Inputs { rows: rows.into(), has_gaps: grid.is_fixed() };
        Self::at(ops, Site::new(grid, None, Some(inputs)), features)
    }

    /// From voxels in any order, and a row of features for each. A voxel that is named twice is an
    /// error.
    pub fn from_voxels<'a>(
        ops: &Ops,
        ijk: impl Into<Batch<'a>>,
        features: &Tensor,
        transforms: impl AsRef<[Transform]>,
    ) -> Result<Self> {
        let ijk = ijk.into();
        let grid = ops.from_ijk(ijk, transforms)?;
        let rows = ops.lookup(&grid, ijk)?;
        Self::scattered(ops, grid, rows, features)
    }

    /// As [`Self::from_voxels`], from spconv's `(N, 4)` indices: each row's member, and then its
    /// voxel. Members need not be in order. The voxels have size 1.
    pub fn from_indices(
        ops: &Ops,
        indices: &Tensor,
        features: &Tensor,
        batch_size: i64,
    ) -> Result<Self> {
        let call = ops.beside("indices", indices)?;
        runner::refuse(
            call.cx.device(),
            "`from_indices`, which splits the members on the host (`from_voxels` does not),",
        )?;
        let given = call.input("indices", indices, &[Kind::Int, Kind::Int64])?;
        let [len, 4] = given.shape[..] else { return Err(given.wrong_shape("[N, 4]")) };
        if !(0..=MOST_MEMBERS).contains(&batch_size) {
            return Err(Error::invalid(
                "batch_size",
                format!("{batch_size} is not from 0 to 2^20"),
            ));
        }
        let by_member = || {
            let (members, order) =
                indices.f_select(1, 0)?.f_contiguous()?.f_sort_stable(true, 0, false)?;
            let all = Tensor::f_arange(batch_size + 1, (given.kind, indices.device()))?;
            let starts = all.f_bucketize(&members, false, false)?.f_to_device(tch::Device::Cpu)?;
            let ends = [starts.f_int64_value(&[0])?, starts.f_int64_value(&[-1])?];
            Ok((indices.f_narrow(1, 1, 3)?.f_index_select(0, &order)?, order, starts, ends))
        };
        let (ijk, order, starts, ends) = by_member().or_error()?;
        if ends != [0, len as i64] {
            let reason = format!("its first column has a member outside a batch of {batch_size}");
            return Err(Error::invalid("indices", reason));
        }
        let offsets = offsets(&starts)?;
        let grid = ops.from_ijk((&ijk, &offsets), Transform::IDENTITY)?;
        let sorted = ops.lookup(&grid, (&ijk, &offsets))?;
        Self::scattered(ops, grid, sorted.f_index_copy(0, &order, &sorted).or_error()?, features)
    }

    /// `rows` says where each row of the features belongs.
    fn scattered(ops: &Ops, grid: Grid, rows: Tensor, features: &Tensor) -> Result<Self> {
        let (call, voxels) = (ops.on(grid.device())?, grid.rows());
        if rows.numel() != voxels {
            let reason = format!(
                "its {} rows name only {voxels} voxels; `from_points` combines the rows of a voxel",
                rows.numel()
            );
            return Err(Error::invalid("ijk", reason));
        }
        let leading = Vec::from_iter(rows.size().into_iter().map(|len| len as usize));
        let channels = call.input("features", features, &[])?.channels_after(&leading)?;
        let place = || {
            let given = features.f_reshape([voxels as i64, channels as i64])?;
            let rows = rows.f_flatten(0, -1)?;
            match grid.is_fixed() {
                // Padding has the row -1, which here is the last, and padding too.
                true => given.f_zeros_like()?.f_index_put(&[Some(rows)], &given, false),
                false => given.f_empty_like()?.f_index_copy(0, &rows, &given),
            }
        };
        let placed = uninspected(place).or_error()?;
        Self::made_from(ops, grid, rows, placed)
    }

    /// The same within a box of these sides from voxel (0, 0, 0), like spconv's `spatial_shape`.
    ///
    /// Later layers then make only the voxels that a dense layer would have, and [`Self::dense`]
    /// knows its size. Without a shape, grids are unbounded. A voxel outside the box is an error.
    pub fn with_shape(&self, shape: [i64; 3]) -> Result<Self> {
        Ok(self
            .followed_by(self.site.with_shape(Shape::new(shape)?)?, self.features.shallow_clone()))
    }
}
