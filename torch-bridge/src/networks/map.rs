//! Kernel maps.

use cuscratch_alloc::Result;
use cuscratch_network as network;
use cuscratch_topology::{AnyGrids, ConvGeometry, PerAxis};

use crate::{KernelMap, Ops};

/// Kernel maps.
impl Ops {
    /// [`Self::kernel_map_with`] for a centred kernel with no dilation.
    pub fn kernel_map(
        &self,
        source: &AnyGrids,
        target: &AnyGrids,
        kernel: impl PerAxis<i64>,
        stride: impl PerAxis<i64>,
    ) -> Result<KernelMap> {
        self.kernel_map_with(source, target, ConvGeometry::new(kernel, stride))
    }

    /// As [`network::kernel_map`].
    ///
    /// ```
    /// # use cuscratch_topology::{ConvGeometry, Transform};
    /// # use cuscratch_torch::{context, into_tensor};
    /// # use tch::{Device, Tensor};
    /// # let ops = cuscratch_torch::Ops::new();
    /// let grid = ops.from_ijk(&Tensor::from_slice2(&[[0, 0, 0], [0, 0, 2]]), Transform::IDENTITY)?;
    /// let map = ops.kernel_map_with(&grid, &grid, ConvGeometry::new([1, 1, 3], 1).with_dilation(2))?;
    /// let sources = into_tensor(context(Device::Cpu)?.upload(&map.pairs()?.sources)?)?;
    /// assert_eq!(sources, Tensor::from_slice(&[0, 0, 1, 1]));
    /// # Ok::<(), cuscratch_alloc::Error>(())
    /// ```
    pub fn kernel_map_with(
        &self,
        source: &AnyGrids,
        target: &AnyGrids,
        geometry: ConvGeometry,
    ) -> Result<KernelMap> {
        network::kernel_map(&self.between(source, target)?.cx, source, target, geometry)
    }
}
