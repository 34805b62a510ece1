//! The results of any operator, and how closely two runs must agree on them.

use bytemuck::Pod;
use cuscratch::prelude::*;
use cuscratch::{AnyBuffer, Result};

#[derive(Default)]
pub(crate) struct Outputs {
    grids: Option<GridBatch<AnyBuffer>>,
    exact: Vec<Buffer<u8, AnyBuffer>>,
    rounded: Vec<Buffer<f32, AnyBuffer>>,
}

/// [`Outputs`] on the host. Two are equal if they agree as far as back ends must.
pub(crate) struct Snapshot {
    exact: Vec<Vec<u8>>,
    rounded: Vec<f32>,
}

impl Outputs {
    pub(crate) fn grids(grids: GridBatch<AnyBuffer>) -> Result<Self> {
        Ok(Self { grids: Some(grids), ..Self::default() })
    }

    pub(crate) fn exact(buffer: Buffer<impl Pod, AnyBuffer>) -> Result<Self> {
        Self::default().and_exact(buffer)
    }

    /// The buffer's elements are made of f32.
    pub(crate) fn rounded(buffer: Buffer<impl Pod, AnyBuffer>) -> Result<Self> {
        Self::default().and_rounded(buffer)
    }

    pub(crate) fn and_exact(mut self, buffer: Buffer<impl Pod, AnyBuffer>) -> Result<Self> {
        self.exact.push(buffer.cast()?);
        Ok(self)
    }

    pub(crate) fn and_rounded(mut self, buffer: Buffer<impl Pod, AnyBuffer>) -> Result<Self> {
        self.rounded.push(buffer.cast()?);
        Ok(self)
    }

    pub(crate) fn snapshot(&self) -> Result<Snapshot> {
        let grids = self.grids.iter().map(|grids| grids.to_bytes());
        let rounded = self.rounded.iter().map(Buffer::to_vec).collect::<Result<Vec<_>>>()?;
        Ok(Snapshot {
            exact: grids.chain(self.exact.iter().map(Buffer::to_vec)).collect::<Result<_>>()?,
            rounded: rounded.concat(),
        })
    }
}

impl Snapshot {
    pub(crate) fn has_the_bits_of(&self, other: &Self) -> bool {
        let bits = bytemuck::cast_slice::<f32, u32>;
        self.exact == other.exact && bits(&self.rounded) == bits(&other.rounded)
    }
}

impl PartialEq for Snapshot {
    fn eq(&self, other: &Self) -> bool {
        let is_near = |(a, b): (&f32, &f32)| a == b || (a - b).abs() <= 1e-3 * b.abs().max(1.0);
        self.exact == other.exact
            && self.rounded.len() == other.rounded.len()
            && self.rounded.iter().zip(&other.rounded).all(is_near)
    }
}
