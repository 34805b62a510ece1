//! What a caller can choose about sampling and splatting.

use cuscratch_alloc::{Error, Result};
use derive_setters::Setters;

/// How a point's weight is shared among the voxels around it. Both reproduce a linear field where
/// all of those are active.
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
#[derive(Clone, Copy, Debug, Default, Setters)]
#[setters(prefix = "with_", strip_option)]
#[non_exhaustive]
pub struct SampleOptions {
    /// The default is trilinear.
    pub basis: Basis,
    /// What a voxel that is not active counts as, in every channel. It must be finite, and 0 gives the
    /// numbers of `grid_sample` and of fVDB. By default such a voxel does not count, and the others'
    /// weights are divided by their sum.
    pub background: Option<f32>,
    /// Give each point four rows: its values, and their derivatives along x, y and z, in the world's units.
    #[setters(bool)]
    pub gradient: bool,
}

impl SampleOptions {
    /// The number of rows for each point.
    pub(super) fn parts(self) -> usize {
        if self.gradient { 4 } else { 1 }
    }

    /// What the voxels that are not active add, for each unit of their weight.
    pub(super) fn fill(self) -> f32 {
        self.background.unwrap_or(0.0)
    }

    pub(super) fn check(self) -> Result<()> {
        if !self.fill().is_finite() {
            return Err(Error::invalid("background", format!("{} is not finite", self.fill())));
        }
        Ok(())
    }
}
