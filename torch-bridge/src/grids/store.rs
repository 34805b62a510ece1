//! Moving grids between devices, tensors and files.

use std::path::Path;

use cuscratch_alloc::Result;
use cuscratch_topology::{GridBatch, Grids, LoadOptions};
use tch::{Kind, Tensor};

use crate::call::tensor;
use crate::streams::from_tch;
use crate::{Grid, Ops, TorchBuffer};

/// The result of [`Ops::load`] and [`Ops::from_bytes`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Loaded {
    /// One member for each grid.
    pub grids: Grid,
    /// `(V,)` f32, if [`LoadOptions::values`] asked for them.
    pub values: Option<Tensor>,
    /// Each member's name, which may be empty.
    pub names: Vec<String>,
    /// `(V,)` i64, as [`cuscratch_topology::Loaded::indices`].
    pub indices: Option<Tensor>,
}

impl Loaded {
    fn new(loaded: cuscratch_topology::Loaded<TorchBuffer>) -> Result<Self> {
        let rows = [loaded.grids.voxel_count()];
        Ok(Self {
            values: loaded.values.map(|values| tensor(values, &rows, &[])).transpose()?,
            indices: loaded.indices.map(|indices| tensor(indices, &rows, &[])).transpose()?,
            names: loaded.names,
            grids: loaded.grids.into(),
        })
    }
}

/// Moving grids.
impl Ops {
    /// As [`Grids::copy_to`](cuscratch_topology::Grids::copy_to).
    pub fn copy_to(&self, grids: &Grids, device: tch::Device) -> Result<Grid> {
        Ok(grids.copy_to(&self.on(from_tch(device)?)?.cx)?.into())
    }

    /// A uint8 tensor of [`Grids::bytes`](cuscratch_topology::Grids::bytes) on their device, for a
    /// checkpoint. It does not wait.
    ///
    /// ```
    /// # use cuscratch_topology::{IndexBox, Transform};
    /// # let (ops, device) = (cuscratch_torch::Ops::new(), tch::Device::Cpu);
    /// let grid = ops.from_dense(&[IndexBox::new([0; 3], [9; 3])], Transform::IDENTITY, device)?;
    /// assert_eq!(ops.from_bytes(&ops.to_bytes(&grid)?, device)?.grids.voxel_count(), 1000);
    /// # Ok::<(), cuscratch_alloc::Error>(())
    /// ```
    pub fn to_bytes(&self, grids: &Grids) -> Result<Tensor> {
        tensor(self.on(grids.device())?.cx.upload(grids.bytes())?, &[grids.bytes().len()], &[])
    }

    /// As [`GridBatch::from_bytes`], from a tensor on any device. The host checks the bytes, so it
    /// waits.
    pub fn from_bytes(&self, bytes: &Tensor, device: tch::Device) -> Result<Loaded> {
        let source = self.beside("bytes", bytes)?;
        let bytes = source.input("bytes", bytes, &[Kind::Uint8])?;
        bytes.last_after(&[])?;
        Loaded::new(GridBatch::from_bytes(
            &self.on(from_tch(device)?)?.cx,
            &bytes.view()?.to_vec()?,
        )?)
    }

    /// As [`GridBatch::load_with`].
    pub fn load(
        &self,
        path: impl AsRef<Path>,
        options: LoadOptions,
        device: tch::Device,
    ) -> Result<Loaded> {
        Loaded::new(GridBatch::load_with(&self.on(from_tch(device)?)?.cx, path, options)?)
    }
}
