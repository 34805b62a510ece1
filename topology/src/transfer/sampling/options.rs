//! What a caller can choose about sampling and splatting.

use cuscratch_alloc::{Error, Result};

/// How a point's weight is shared among the voxels around it. Both reproduce a linear field.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Basis {
    /// Trilinear, over 2 x 2 x 2 voxels. It meets each voxel's value at its centre.
    #[default]
    Linear,
    /// Quadratic B-splines, over 3 x 3 x 3 voxels. It smooths the values, and has a continuous gradient.
    Quadratic,
}

impl Basis {
    /// The number of voxels along an axis.
    pub(super) fn width(self) -> usize {
        if self == Self::Linear { 2 } else { 3 }
    }

    pub(super) fn taps(self) -> usize {
        self.width().pow(3)
    }
}

/// Settings of [`sample_with`](crate::sample_with) and [`splat_with`](crate::splat_with).
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct SampleOptions {
    /// The default is trilinear.
    pub basis: Basis,
    /// What a voxel that is not active counts as, in every channel. It must be finite. The default is 0,
    /// which among distances would mean the surface.
    pub background: f32,
    /// Give each point four rows: its values, and their derivatives along x, y and z, in the world's units.
    pub gradient: bool,
}

impl SampleOptions {
    /// Sets [`Self::basis`].
    #[must_use]
    pub fn with_basis(self, basis: Basis) -> Self {
        Self { basis, ..self }
    }

    /// Sets [`Self::background`].
    #[must_use]
    pub fn with_background(self, background: f32) -> Self {
        Self { background, ..self }
    }

    /// Sets [`Self::gradient`].
    #[must_use]
    pub fn with_gradient(self) -> Self {
        Self { gradient: true, ..self }
    }

    /// The number of rows for each point.
    pub(super) fn parts(self) -> usize {
        if self.gradient { 4 } else { 1 }
    }

    pub(super) fn check(self) -> Result<()> {
        let error = || Error::invalid("background", format!("{} is not finite", self.background));
        self.background.is_finite().then_some(()).ok_or_else(error)
    }
}
