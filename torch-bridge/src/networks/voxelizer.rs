//! A detector's voxelizer.

use cuscratch_alloc::{Error, Features, Result};
use cuscratch_network::{self as network, Shape, Voxelizer};
use tch::{Kind, Tensor};

use super::KINDS;
use crate::call::{refuse_gradient, tensor};
use crate::{Batch, Grid, Ops};

/// The result of [`Ops::voxelize`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Voxelized {
    /// One grid for each member.
    pub grids: Grid,
    /// `(V, C)`: the mean of the points that each voxel has kept.
    pub features: Tensor,
    /// int64: for each point, the row of its voxel, or -1 if it has none.
    pub rows: Tensor,
    /// The box, in voxels.
    pub shape: Shape,
}

/// A detector's voxelizer.
impl Ops {
    /// As [`network::voxelize`], for f32 or f64 points of `C` columns, and means of the type `kind`. No gradient
    /// reaches the points. [`SparseTensor::voxelize`](crate::layers::SparseTensor::voxelize) is the same for layers.
    pub fn voxelize<'a>(
        &self,
        points: impl Into<Batch<'a>>,
        voxelizer: &Voxelizer,
        kind: Kind,
    ) -> Result<Voxelized> {
        let points = points.into();
        let reason = "no gradient reaches them; `detach` them, or use `from_points` and `pool`";
        refuse_gradient("points", points.tensor, reason)?;
        if !KINDS.contains(&kind) {
            return Err(Error::invalid("kind", format!("{kind:?} is not one of {KINDS:?}")));
        }
        let (call, width) = (self.beside("points", points.tensor)?, points.tensor.size().pop());
        let width = width.unwrap_or(0) as usize;
        let points = call.rows("points", points, &[Kind::Float, Kind::Double], &[width])?;
        with_type!(kind, T => {
            let (cx, input, offsets) = (&call.cx, &points.input, Some(&points.offsets));
            let found = match input.kind {
                Kind::Float => network::voxelize::<T, f32, _, _>(cx, Features::new(input.view()?, width), offsets, voxelizer)?,
                _ => network::voxelize::<T, f64, _, _>(cx, Features::new(input.view()?, width), offsets, voxelizer)?,
            };
            Ok(Voxelized {
                features: tensor(found.features, &[found.grids.rows()], &[width])?,
                rows: tensor(found.rows, &points.leading, &[])?,
                grids: found.grids.into(),
                shape: found.shape,
            })
        })
    }
}
