//! Which voxels meet in a convolution.

use std::array;

use cuscratch_alloc::{Error, Result};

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
    kernel: [u32; 3],
    stride: [u32; 3],
    dilation: [u32; 3],
    padding: Option<[u32; 3]>,
    may_be_off_centre: bool,
}

impl ConvGeometry {
    /// With no dilation, and the padding that centres the kernel.
    pub fn new(kernel: impl PerAxis<u32>, stride: impl PerAxis<u32>) -> Self {
        Self {
            kernel: kernel.per_axis(),
            stride: stride.per_axis(),
            dilation: [1; 3],
            padding: None,
            may_be_off_centre: false,
        }
    }

    /// With this many voxels from one tap to the next.
    #[must_use]
    pub fn with_dilation(self, dilation: impl PerAxis<u32>) -> Self {
        Self { dilation: dilation.per_axis(), ..self }
    }

    /// With the first tap this many voxels before `stride * c`.
    #[must_use]
    pub fn with_padding(self, padding: impl PerAxis<u32>) -> Self {
        Self { padding: Some(padding.per_axis_or(u32::MAX)), ..self }
    }

    /// For a kernel map onto a grid that another layer has made. If one of the two kernels is even and
    /// the other odd, its voxels lie half a source voxel from the centre of this one's taps.
    #[doc(hidden)]
    #[must_use]
    pub fn or_off_centre(self) -> Self {
        Self { may_be_off_centre: true, ..self }
    }

    /// The number of taps along each axis.
    pub fn kernel(&self) -> [u32; 3] {
        self.kernel
    }

    /// The number of source voxels from one target voxel to the next.
    pub fn stride(&self) -> [u32; 3] {
        self.stride
    }

    /// The number of source voxels from one tap to the next.
    pub fn dilation(&self) -> [u32; 3] {
        self.dilation
    }

    /// The one that was set, or else `dilation * ((kernel - 1) / 2)`.
    pub fn padding(&self) -> [u32; 3] {
        self.padding.unwrap_or_else(|| self.middle())
    }

    /// From the first tap to the middle one.
    fn middle(&self) -> [u32; 3] {
        array::from_fn(|i| self.dilation[i].saturating_mul(self.kernel[i].saturating_sub(1) / 2))
    }

    /// From the first tap to the last. The geometry must have been checked.
    #[doc(hidden)]
    pub fn span(&self) -> [u32; 3] {
        array::from_fn(|i| self.dilation[i] * (self.kernel[i] - 1))
    }

    #[doc(hidden)]
    pub fn check(&self) -> Result<()> {
        check_positive("kernel", self.kernel)?;
        check_positive("stride", self.stride)?;
        check_positive("dilation", self.dilation)?;
        if (0..3).any(|i| self.dilation[i].checked_mul(self.kernel[i] - 1).is_none()) {
            return Err(Error::invalid("dilation", "the kernel would span 2^32 voxels or more"));
        }
        if self.padding.is_some_and(|padding| padding.contains(&u32::MAX)) {
            return Err(Error::invalid("padding", "it is negative, or over 2^32 - 2"));
        }
        Ok(())
    }

    /// The same taps without padding, if it leaves that open and they then make whole blocks.
    pub(crate) fn as_blocks(&self) -> Option<Self> {
        self.padding.is_none().then(|| self.with_padding(0)).filter(Self::is_blocks)
    }

    /// Whether its grid is a coarsening.
    pub(crate) fn is_blocks(&self) -> bool {
        self.kernel == self.stride && self.dilation == [1; 3] && self.padding() == [0; 3]
    }

    /// Whether a kernel map may have this target though it is half a source voxel off the taps'
    /// centre along some axes. An even kernel on the source's own voxels always is.
    pub(crate) fn allows_off_centre(&self, source: &Transform, target: &Transform) -> bool {
        if self.stride == [1; 3] && self.padding() == self.middle() && source.agrees_with(target) {
            return true;
        }
        let (found, centre) = (source.to_index(target.origin()), self.shift());
        let nearest = array::from_fn(|i| {
            centre[i] + (2.0 * (found[i] - centre[i])).round().clamp(-1.0, 1.0) / 2.0
        });
        self.may_be_off_centre
            && self.target_at(source, nearest).is_ok_and(|it| it.agrees_with(target))
    }

    /// In source voxels, from the source's origin to the target's.
    fn shift(&self) -> [f64; 3] {
        let span = |i: usize| f64::from(self.dilation[i]) * (f64::from(self.kernel[i]) - 1.0);
        array::from_fn(|i| span(i) / 2.0 - f64::from(self.padding()[i]))
    }

    pub(crate) fn target_transform(&self, source: &Transform) -> Result<Transform> {
        self.target_at(source, self.shift())
    }

    fn target_at(&self, source: &Transform, shift: [f64; 3]) -> Result<Transform> {
        let size = source.voxel_size();
        let larger = array::from_fn(|i| size[i] * f64::from(self.stride[i]));
        source.resized(larger, array::from_fn(|i| shift[i] * size[i]))
    }

    pub(crate) fn source_transform(&self, target: &Transform) -> Result<Transform> {
        let size = array::from_fn(|i| target.voxel_size()[i] / f64::from(self.stride[i]));
        target.resized(size, array::from_fn(|i| 0.0 - self.shift()[i] * size[i]))
    }
}

pub(crate) fn check_positive(argument: &'static str, values: [u32; 3]) -> Result<()> {
    match values.contains(&0) {
        true => Err(Error::invalid(
            argument,
            format!("{values:?} is not positive (a negative or oversized size shows as 0)"),
        )),
        false => Ok(()),
    }
}
