//! Which curve, and where it lies.

use cuscratch_alloc::{Error, Result};

use crate::{Coord, IndexBox, PerAxis};

/// A curve that visits each cube of a power of two before it leaves it.
///
/// As it is, it fills the smallest such cube that starts at the lowest corner of a member's box. So each member is
/// ordered as it would be alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Curve {
    /// By the interleaved bits of x, y and z, with those of x the most significant.
    Morton,
    /// By Hilbert's curve, as Skilling numbers it (2004). Each step is to a voxel that shares a face.
    Hilbert,
}

/// A [`Curve`] that has been turned, or laid over all members at once.
///
/// Point Transformer V3's `hilbert-trans` is `Curve::Hilbert.with_axes([1, 0, 2]).with_corner(0)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct PlacedCurve {
    pub(super) curve: Curve,
    pub(super) axes: [usize; 3],
    pub(super) corner: Option<Coord>,
    pub(super) depth: Option<u32>,
}

impl From<Curve> for PlacedCurve {
    fn from(curve: Curve) -> Self {
        Self { curve, axes: [0, 1, 2], corner: None, depth: None }
    }
}

impl Curve {
    /// As [`PlacedCurve::with_axes`].
    pub fn with_axes(self, axes: [usize; 3]) -> PlacedCurve {
        PlacedCurve::from(self).with_axes(axes)
    }

    /// As [`PlacedCurve::with_corner`].
    pub fn with_corner(self, corner: impl PerAxis<i32>) -> PlacedCurve {
        PlacedCurve::from(self).with_corner(corner)
    }
}

impl PlacedCurve {
    /// With these of the grid's axes for its x, y and z.
    pub fn with_axes(self, axes: [usize; 3]) -> Self {
        Self { axes, ..self }
    }

    /// With one cube for all members: the smallest from this voxel that holds the whole batch. A voxel below the corner
    /// is an error.
    pub fn with_corner(self, corner: impl PerAxis<i32>) -> Self {
        Self { corner: Some(corner.per_axis()), ..self }
    }

    /// With one cube of `2^depth` voxels a side for all members, from the corner or else from voxel 0. A voxel outside it
    /// is an error.
    pub fn with_depth(self, depth: u32) -> Self {
        Self { corner: self.corner.or(Some([0; 3])), depth: Some(depth), ..self }
    }

    /// The same through voxels that are `2^levels` times as wide.
    #[doc(hidden)]
    pub fn coarser(self, levels: u32) -> Self {
        let corner = self.corner.map(|corner| corner.map(|c| c >> levels.min(31)));
        let depth = self.depth.map(|depth| depth.saturating_sub(levels).max(1));
        Self { corner, depth, ..self }
    }

    /// Fails if a setting is out of range.
    #[doc(hidden)]
    pub fn check(self) -> Result<()> {
        if !(0..3).all(|axis| self.axes.contains(&axis)) {
            return Err(Error::invalid(
                "axes",
                format!("{:?} is no order of 0, 1 and 2", self.axes),
            ));
        }
        match self.depth.filter(|depth| !(1..=i32::BITS).contains(depth)) {
            Some(depth) => Err(Error::invalid("depth", format!("{depth} is not from 1 to 32"))),
            None => Ok(()),
        }
    }
}

/// The voxels from `corner`, as far as there are any.
pub(super) fn cube(corner: Coord, depth: u32) -> IndexBox {
    let last = |c: i32| c.saturating_add_unsigned(u32::MAX >> (u32::BITS - depth));
    IndexBox::new(corner, corner.map(last))
}
