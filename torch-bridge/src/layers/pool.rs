//! Pooling as layers.

use cuscratch_alloc::Result;
use cuscratch_topology::{ConvGeometry, PerAxis, Reduction};

use super::site::{Layer, Step, padded};
use super::{SparseModule, SparseTensor};
use crate::call::OrError;

/// [`Ops::pool_voxels`](crate::Ops::pool_voxels) onto every voxel that meets one of the input. Made by
/// [`pool`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Pool {
    reduction: Reduction,
    kernel: [u32; 3],
    stride: [u32; 3],
    padding: [u32; 3],
    relu: bool,
}

/// The sum, mean or maximum of the active voxels in each window. As in torch, the stride is the kernel
/// and there is no padding, unless they are set.
pub fn pool(reduction: Reduction, kernel: impl PerAxis<u32>) -> Pool {
    let kernel = kernel.per_axis();
    Pool { reduction, kernel, stride: kernel, padding: [0; 3], relu: false }
}

impl Pool {
    /// With this many voxels from one window to the next.
    pub fn with_stride(self, stride: impl PerAxis<u32>) -> Self {
        Self { stride: stride.per_axis(), ..self }
    }

    /// With the first window starting this many voxels before 0.
    pub fn with_padding(self, padding: impl PerAxis<u32>) -> Self {
        Self { padding: padding.per_axis_or(u32::MAX), ..self }
    }

    /// With a ReLU last. A maximum is then never below 0, as spconv's is not.
    pub fn with_relu(self) -> Self {
        Self { relu: true, ..self }
    }
}

impl SparseModule for Pool {
    fn forward(&self, x: &SparseTensor) -> Result<SparseTensor> {
        let geometry = padded(ConvGeometry::new(self.kernel, self.stride), Some(self.padding));
        let site = x.site.down(geometry, Layer::Pool)?;
        let map = x.site.map_to(&site, geometry)?;
        let pooled = site.ops.pool_voxels(&map, &x.features, self.reduction)?;
        let features = if self.relu { pooled.f_relu().or_error()? } else { pooled };
        Ok(SparseTensor { site, features })
    }
}

/// [`Ops::unpool_voxels`](crate::Ops::unpool_voxels) as a layer. Made by [`unpool`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Unpool;

/// Back onto the voxels that the last [`pool`] or strided [`conv`](super::conv) came from. Each gets
/// the sum of the rows that it went into, which for whole blocks is its parent's.
pub fn unpool() -> Unpool {
    Unpool
}

impl SparseModule for Unpool {
    fn forward(&self, x: &SparseTensor) -> Result<SparseTensor> {
        let Step { from: site, geometry, .. } = x.site.up(|step| step.by == Layer::Pool)?.clone();
        let map = site.map_to(&x.site, geometry)?;
        Ok(SparseTensor { features: site.ops.unpool_voxels(&map, &x.features)?, site })
    }
}
