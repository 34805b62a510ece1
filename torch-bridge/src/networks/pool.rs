//! Pooling between grids.

use cuscratch_alloc::{Features, Result, ScratchBuffer};
use cuscratch_network::{self as network, KernelMap};
use cuscratch_topology::Reduction;
use tch::Tensor;

use super::KINDS;
use crate::Ops;
use crate::call::tensor;
use crate::shim::attach;

/// Pooling between grids. Features may be f64 too.
impl Ops {
    /// As [`network::pool`]: `(target rows, C)` from `(source rows, C)` features, which the gradient
    /// reaches. [`Self::pool`] is for points.
    ///
    /// ```
    /// # use cuscratch_topology::{Reduction, Transform};
    /// # use tch::Tensor;
    /// # let ops = cuscratch_torch::Ops::new();
    /// let fine = ops.from_ijk(&Tensor::from_slice2(&[[0, 0, 0], [1, 0, 0]]), Transform::IDENTITY)?;
    /// let map = ops.kernel_map(&fine, &ops.coarsen(&fine, 2)?, 2, 2)?;
    /// let highest = ops.pool_voxels(&map, &Tensor::from_slice(&[1f32, 5.0]), Reduction::Max)?;
    /// assert_eq!(ops.unpool_voxels(&map, &highest)?, Tensor::from_slice(&[5f32, 5.0]));
    /// # Ok::<(), cuscratch_alloc::Error>(())
    /// ```
    pub fn pool_voxels(
        &self,
        map: &KernelMap<impl ScratchBuffer>,
        features: &Tensor,
        reduction: Reduction,
    ) -> Result<Tensor> {
        let call = self.on(map.device())?;
        let given = call.input("features", features, KINDS)?;
        let channels = given.channels_after(&[map.source_rows()])?;
        let (mut pooled, pooling) = with_type!(given.kind, T => {
            let rows = Features::new(given.view::<T>()?, channels);
            let pooled = network::pool(&call.cx, map, rows, reduction)?;
            (tensor(pooled.values, &[map.target_rows()], &given.shape[1..])?, pooled.pooling)
        });
        let (ops, map, shape) = (self.clone(), map.erase(), given.shape.clone());
        attach(&[features], &[], &mut [&mut pooled], move |backward| {
            let (call, upstream) = backward.single(&ops)?;
            let upstream = call.input("upstream", upstream, KINDS)?;
            let gradient = with_type!(upstream.kind, T => {
                let rows = network::pool_backward(&call.cx, &map, &pooling, upstream.view::<T>()?)?;
                tensor(rows, &shape, &[])?
            });
            Ok(vec![Some(gradient)])
        })?;
        Ok(pooled)
    }

    /// As [`network::unpool`]: `(source rows, C)` from `(target rows, C)` features, which the gradient
    /// reaches.
    pub fn unpool_voxels(
        &self,
        map: &KernelMap<impl ScratchBuffer>,
        features: &Tensor,
    ) -> Result<Tensor> {
        let call = self.on(map.device())?;
        let given = call.input("features", features, KINDS)?;
        let channels = given.channels_after(&[map.target_rows()])?;
        let mut spread = with_type!(given.kind, T => {
            let rows = network::unpool(&call.cx, map, Features::new(given.view::<T>()?, channels))?;
            tensor(rows, &[map.source_rows()], &given.shape[1..])?
        });
        let (ops, map) = (self.clone(), map.erase());
        attach(&[features], &[], &mut [&mut spread], move |backward| {
            Ok(vec![Some(ops.pool_voxels(&map, backward.single(&ops)?.1, Reduction::Sum)?)])
        })?;
        Ok(spread)
    }
}
