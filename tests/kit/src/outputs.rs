//! The results of any operator, and how closely two runs must agree on them.

use bytemuck::Pod;
use cuscratch::prelude::*;
use cuscratch::{AnyBuffer, Result};

/// How far rounding may move a value, as a share of it.
const TOLERANCE: f32 = 1e-3;
/// A value under this share of its array's largest is a sum that has cancelled, and is allowed as much.
const CANCELLED: f32 = 0.1;

#[derive(Default)]
pub struct Outputs {
    grids: Option<GridBatch<AnyBuffer>>,
    exact: Vec<Buffer<u8, AnyBuffer>>,
    rounded: Vec<Buffer<f32, AnyBuffer>>,
}

/// [`Outputs`] on the host.
pub struct Snapshot {
    exact: Vec<Vec<u8>>,
    rounded: Vec<Vec<f32>>,
}

impl Outputs {
    pub fn grids(grids: GridBatch<AnyBuffer>) -> Result<Self> {
        Ok(Self { grids: Some(grids), ..Self::default() })
    }

    pub fn exact(buffer: Buffer<impl Pod, AnyBuffer>) -> Result<Self> {
        Self::default().and_exact(buffer)
    }

    /// The buffer's elements are made of f32.
    pub fn rounded(buffer: Buffer<impl Pod, AnyBuffer>) -> Result<Self> {
        Self::default().and_rounded(buffer)
    }

    pub fn and_exact(mut self, buffer: Buffer<impl Pod, AnyBuffer>) -> Result<Self> {
        self.exact.push(buffer.cast()?);
        Ok(self)
    }

    pub fn and_rounded(mut self, buffer: Buffer<impl Pod, AnyBuffer>) -> Result<Self> {
        self.rounded.push(buffer.cast()?);
        Ok(self)
    }

    pub fn snapshot(&self) -> Result<Snapshot> {
        let grids = self.grids.iter().map(|grids| grids.to_bytes());
        let rounded = self.rounded.iter().map(Buffer::to_vec).collect::<Result<Vec<_>>>()?;
        Ok(Snapshot {
            exact: grids.chain(self.exact.iter().map(Buffer::to_vec)).collect::<Result<_>>()?,
            rounded,
        })
    }
}

impl Snapshot {
    pub fn has_the_bits_of(&self, other: &Self) -> bool {
        let bits =
            |of: &Self| Vec::from_iter(of.rounded.iter().flatten().map(|value| value.to_bits()));
        self.exact == other.exact && bits(self) == bits(other)
    }

    /// Fails, with the first difference, unless the two agree as far as back ends must.
    pub fn check_against(&self, expected: &Self) -> anyhow::Result<()> {
        anyhow::ensure!(self.exact == expected.exact, "an exact result differs");
        let lengths = |of: &Self| Vec::from_iter(of.rounded.iter().map(Vec::len));
        anyhow::ensure!(lengths(self) == lengths(expected), "the rounded results differ in length");
        for (result, (found, expected)) in self.rounded.iter().zip(&expected.rounded).enumerate() {
            let sizes = expected.iter().map(|value| value.abs()).filter(|size| size.is_finite());
            let floor = CANCELLED * sizes.fold(0.0, f32::max);
            for (at, (&a, &b)) in found.iter().zip(expected).enumerate() {
                let is_near =
                    a == b || b.is_finite() && (a - b).abs() <= TOLERANCE * b.abs().max(floor);
                anyhow::ensure!(is_near, "element {at} of rounded result {result} is {a}, not {b}");
            }
        }
        Ok(())
    }
}
