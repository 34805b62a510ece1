//! Kernel maps.

use std::fmt;
use std::sync::Arc;

use cuscratch_alloc::{Offsets, Result};
use cuscratch_network::{self as network, ConvMap};
use cuscratch_topology::{AsGrids, ConvGeometry, PerAxis};
use tch::Tensor;

use crate::call::tensor;
use crate::{Ops, TorchBuffer};

/// A [`ConvMap`] for convolutions and pooling. Clones share it.
#[derive(Clone)]
pub struct KernelMap(pub(super) Arc<ConvMap<TorchBuffer>>);

impl KernelMap {
    /// Where each tap's pairs start.
    pub fn taps(&self) -> &Offsets {
        self.0.taps()
    }
}

impl fmt::Debug for KernelMap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Kernel maps.
impl Ops {
    /// As [`kernel_map`](cuscratch_topology::kernel_map), with the tables of [`network::conv_map`].
    pub fn kernel_map(
        &self,
        source: &impl AsGrids,
        target: &impl AsGrids,
        kernel: impl PerAxis<u32>,
        stride: impl PerAxis<u32>,
    ) -> Result<KernelMap> {
        self.kernel_map_with(source, target, ConvGeometry::new(kernel, stride))
    }

    /// As [`network::conv_map`]: with a dilation or a padding.
    pub fn kernel_map_with(
        &self,
        source: &impl AsGrids,
        target: &impl AsGrids,
        geometry: ConvGeometry,
    ) -> Result<KernelMap> {
        let (source, target) = (source.as_grids(), target.as_grids());
        let call = self.on(source.device())?;
        Ok(KernelMap(network::conv_map(&call.cx, source, target, geometry)?.into()))
    }

    /// Copies of the map's source rows and target rows, as int32, tap after tap.
    pub fn pairs(&self, map: &KernelMap) -> Result<(Tensor, Tensor)> {
        let call = self.on(map.0.device())?;
        let copy = |rows| tensor::<i32>(call.cx.upload(rows)?, &[map.taps().total()], &[]);
        Ok((copy(map.0.sources())?, copy(map.0.targets())?))
    }
}
