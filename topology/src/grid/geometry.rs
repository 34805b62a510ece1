//! Which voxels meet in a convolution.

use std::array;

use cuscratch_alloc::{Error, Result};

use super::per_axis::check_sizes;
use crate::{PerAxis, Transform};

/// The shape of a convolution, which its grid, its kernel map and its products all follow.
///
/// Target voxel `c` meets source voxel `stride * c + dilation * t - padding` for each tap
/// `0 <= t < kernel`, as in torch's `conv3d`. In the world it lies at the centre of those taps, which for
/// an even kernel is halfway between two.
///
/// It is checked by the operator that takes it. One whose
/// padding is set differs from one that leaves it to the operator, even if the numbers agree.
///
/// ```
/// # use cuscratch_topology::ConvGeometry;
/// let atrous = ConvGeometry::new(3, 1).with_dilation(2);
/// assert_eq!(atrous.padding(), [2, 2, 2]);
/// assert_eq!(ConvGeometry::new(3, 2).with_padding([0, 1, 1]).padding(), [0, 1, 1]);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ConvGeometry {
    kernel: [i64; 3],
    stride: [i64; 3],
    dilation: [i64; 3],
    padding: Option<[i64; 3]>,
}

impl ConvGeometry {
    /// With no dilation, and the padding that centres the kernel.
    pub fn new(kernel: impl PerAxis<i64>, stride: impl PerAxis<i64>) -> Self {
        Self {
            kernel: kernel.per_axis(),
            stride: stride.per_axis(),
            dilation: [1; 3],
            padding: None,
        }
    }

    /// With this many voxels from one tap to the next.
    #[must_use]
    pub fn with_dilation(self, dilation: impl PerAxis<i64>) -> Self {
        Self { dilation: dilation.per_axis(), ..self }
    }

    /// With the first tap this many voxels before `stride * c`.
    #[must_use]
    pub fn with_padding(self, padding: impl PerAxis<i64>) -> Self {
        Self { padding: Some(padding.per_axis()), ..self }
    }

    /// The number of taps along each axis.
    pub fn kernel(&self) -> [i64; 3] {
        self.kernel
    }

    /// The number of source voxels from one target voxel to the next.
    pub fn stride(&self) -> [i64; 3] {
        self.stride
    }

    /// The number of source voxels from one tap to the next.
    pub fn dilation(&self) -> [i64; 3] {
        self.dilation
    }

    /// The one that was set, or else `dilation * ((kernel - 1) / 2)`.
    pub fn padding(&self) -> [i64; 3] {
        self.padding.unwrap_or_else(|| self.middle())
    }

    /// From the first tap to the middle one.
    fn middle(&self) -> [i64; 3] {
        array::from_fn(|i| self.dilation[i].saturating_mul(self.kernel[i].saturating_sub(1) / 2))
    }

    /// From the first tap to the last. The geometry must have been checked.
    #[doc(hidden)]
    pub fn span(&self) -> [i64; 3] {
        array::from_fn(|i| self.dilation[i] * (self.kernel[i] - 1))
    }

    #[doc(hidden)]
    pub fn check(&self) -> Result<()> {
        check_sizes("kernel", self.kernel, 1)?;
        check_sizes("stride", self.stride, 1)?;
        check_sizes("dilation", self.dilation, 1)?;
        if (0..3).any(|i| self.dilation[i].saturating_mul(self.kernel[i] - 1) > u32::MAX.into()) {
            return Err(Error::invalid("dilation", "the kernel would span 2^32 voxels or more"));
        }
        check_sizes("padding", self.padding(), 0)
    }

    /// The same taps without padding, if it leaves that open and they then make whole blocks.
    pub(crate) fn as_blocks(&self) -> Option<Self> {
        self.padding.is_none().then(|| self.with_padding(0)).filter(Self::is_blocks)
    }

    /// Whether its grid is a coarsening.
    pub(crate) fn is_blocks(&self) -> bool {
        self.kernel == self.stride && self.dilation == [1; 3] && self.padding() == [0; 3]
    }

    /// Whether it is submanifold on a grid with the source's own transform, though an even kernel's
    /// taps then have their centre half a voxel off.
    pub(crate) fn is_centred(&self) -> bool {
        self.stride == [1; 3] && self.padding() == self.middle()
    }

    /// In source voxels, from the source's origin to the target's.
    fn shift(&self) -> [f64; 3] {
        array::from_fn(|i| self.span()[i] as f64 / 2.0 - self.padding()[i] as f64)
    }

    pub(crate) fn target_transform(&self, source: &Transform) -> Result<Transform> {
        let size = source.voxel_size();
        let larger = array::from_fn(|i| size[i] * self.stride[i] as f64);
        source.resized(larger, array::from_fn(|i| self.shift()[i] * size[i]))
    }

    pub(crate) fn source_transform(&self, target: &Transform) -> Result<Transform> {
        let size = array::from_fn(|i| target.voxel_size()[i] / self.stride[i] as f64);
        target.resized(size, array::from_fn(|i| 0.0 - self.shift()[i] * size[i]))
    }
}
