//! Pooling as layers.

use cuscratch_alloc::{Error, Result};
use cuscratch_network::internal::{Descent, Window};
use cuscratch_topology::{PerAxis, Reduction};

use super::{SparseModule, SparseTensor};
use crate::call::OrError;

/// [`Ops::pool_voxels`](crate::Ops::pool_voxels) onto every voxel that meets one of the input. Made by
/// [`pool`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Pool {
    reduction: Reduction,
    kernel: [i64; 3],
    stride: [i64; 3],
    padding: [i64; 3],
    relu: bool,
}

/// The sum, mean or maximum of the active voxels in each window. As in torch, the stride is the kernel
/// and there is no padding, unless they are set.
pub fn pool(reduction: Reduction, kernel: impl PerAxis<i64>) -> Pool {
    let kernel = kernel.per_axis();
    Pool { reduction, kernel, stride: kernel, padding: [0; 3], relu: false }
}

impl Pool {
    /// With this many voxels from one window to the next.
    pub fn with_stride(self, stride: impl PerAxis<i64>) -> Self {
        Self { stride: stride.per_axis(), ..self }
    }

    /// With the first window starting this many voxels before 0.
    pub fn with_padding(self, padding: impl PerAxis<i64>) -> Self {
        Self { padding: padding.per_axis(), ..self }
    }

    /// With a ReLU last. A maximum is then never below 0, as spconv's is not.
    pub fn with_relu(self) -> Self {
        Self { relu: true, ..self }
    }
}

impl SparseModule for Pool {
    fn forward(&self, x: &SparseTensor) -> Result<SparseTensor> {
        let window =
            Window { stride: Some(self.stride), padding: Some(self.padding), ..Window::default() };
        let (cx, geometry) = (x.call()?.cx, window.geometry(self.kernel));
        let site = x.site.down(&cx, geometry, Descent::Pool)?;
        let map = x.site.map_to(&cx, &site, geometry)?;
        let pooled = x.ops.pool_voxels(&map, &x.features, self.reduction)?;
        let features = if self.relu { pooled.f_relu().or_error()? } else { pooled };
        Ok(x.followed_by(site, features))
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
        let (site, geometry) = x.site.unpooled()?;
        let map = site.map_to(&x.call()?.cx, &x.site, geometry)?;
        Ok(x.followed_by(site, x.ops.unpool_voxels(&map, &x.features)?))
    }
}

/// Cuts each voxel into smaller ones, which all get its features. Made by [`subdivide`].
#[derive(Clone, Copy, Debug)]
pub struct Subdivide {
    factor: [i64; 3],
}

/// Onto the voxels that [`refine`](crate::Ops::refine) gives, as a generative decoder needs. The result lies as that of a
/// [`conv_transpose`](super::conv_transpose) whose kernel and stride are `factor`: a shape grows by it, and a later
/// [`unpool`] or [`inverse_conv`](super::inverse_conv) goes on from that level. A [`pool`] by it leads back to the input's voxels.
///
/// Rows are in the new grid's order, and not parent by parent. To give each child features of its own, pick them by its coordinates
/// modulo the factor.
pub fn subdivide(factor: impl PerAxis<i64>) -> Subdivide {
    Subdivide { factor: factor.per_axis() }
}

impl SparseModule for Subdivide {
    fn forward(&self, x: &SparseTensor) -> Result<SparseTensor> {
        if self.factor.iter().any(|&factor| factor < 1) {
            return Err(Error::invalid("factor", format!("{:?} is not at least 1", self.factor)));
        }
        if self.factor == [1; 3] {
            return Ok(x.shallow_clone());
        }
        let window =
            Window { stride: Some(self.factor), padding: Some([0; 3]), ..Window::default() };
        let (cx, geometry) = (x.call()?.cx, window.geometry(self.factor));
        let site = x.site.grow(&cx, geometry)?;
        let map = site.map_to(&cx, &x.site, geometry)?;
        Ok(x.followed_by(site, x.ops.unpool_voxels(&map, &x.features)?))
    }
}
