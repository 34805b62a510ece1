//! Moving grids between devices, tensors and files.

use std::path::Path;

use cuscratch_alloc::Result;
use cuscratch_topology::{GridBatch, Grids};
use tch::{Kind, Tensor};

use crate::call::tensor;
use crate::streams::from_tch;
use crate::{Grid, Ops};

/// Moving grids.
impl Ops {
    /// As [`Grids::copy_to`].
    pub fn copy_to(&self, grids: &Grids, device: tch::Device) -> Result<Grid> {
        Ok(grids.copy_to(&self.on(from_tch(device)?)?.cx)?.into())
    }

    /// A uint8 tensor of [`Grids::bytes`] on their device, for a checkpoint. It does not wait.
    ///
    /// ```
    /// # use cuscratch_topology::{IndexBox, Transform};
    /// # let (ops, device) = (cuscratch_torch::Ops::new(), tch::Device::Cpu);
    /// let grid = ops.from_dense(&[IndexBox::new([0; 3], [9; 3])], Transform::IDENTITY, device)?;
    /// assert_eq!(ops.from_bytes(&ops.to_bytes(&grid)?, device)?.voxel_count(), 1000);
    /// # Ok::<(), cuscratch_alloc::Error>(())
    /// ```
    pub fn to_bytes(&self, grids: &Grids) -> Result<Tensor> {
        tensor(self.on(grids.device())?.cx.upload(grids.bytes())?, &[grids.bytes().len()], &[])
    }

    /// As [`GridBatch::from_bytes`], from a tensor on any device. The host checks the bytes, so it
    /// waits.
    pub fn from_bytes(&self, bytes: &Tensor, device: tch::Device) -> Result<Grid> {
        let source = self.beside("bytes", bytes)?;
        let bytes = source.input("bytes", bytes, &[Kind::Uint8])?;
        bytes.last_after(&[])?;
        Ok(GridBatch::from_bytes(&self.on(from_tch(device)?)?.cx, &bytes.view()?.to_vec()?)?.into())
    }

    /// As [`GridBatch::load`].
    pub fn load(&self, path: impl AsRef<Path>, device: tch::Device) -> Result<Grid> {
        Ok(GridBatch::load(&self.on(from_tch(device)?)?.cx, path)?.into())
    }
}
