//! Ways to cut a batch's rows into groups.

use cuscratch_alloc::{Error, Result};
use cuscratch_topology::internal::Windows;
use cuscratch_topology::{PerAxis, PlacedCurve};

/// Which rows attend to each other. No group has rows of two members.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Grouping(pub(super) Cut);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cut {
    Patches { size: i64, curve: PlacedCurve, fills_last: bool },
    Windows { sides: [i64; 3], shift: [i64; 3] },
    Members,
}

impl Grouping {
    /// Runs of `size` rows along a curve. A member's last one has those that are left.
    pub fn patches(size: i64, curve: impl Into<PlacedCurve>) -> Self {
        Self(Cut::Patches { size, curve: curve.into(), fills_last: false })
    }

    /// As [`Self::patches`], but the rows of a member's last patch attend to its last `size` rows, as in Point
    /// Transformer V3.
    pub fn full_patches(size: i64, curve: impl Into<PlacedCurve>) -> Self {
        Self(Cut::Patches { size, curve: curve.into(), fills_last: true })
    }

    /// Boxes of voxels: those with the same `floor((voxel + shift) / sides)`.
    pub fn windows(sides: impl PerAxis<i64>, shift: impl PerAxis<i64>) -> Self {
        Self(Cut::Windows { sides: sides.per_axis(), shift: shift.per_axis() })
    }

    /// All rows of a member.
    pub fn members() -> Self {
        Self(Cut::Members)
    }

    /// Fails if a setting is out of range.
    #[doc(hidden)]
    pub fn check(self) -> Result<()> {
        match self.0 {
            Cut::Patches { size: size @ ..1, .. } => {
                Err(Error::invalid("size", format!("a patch cannot have {size} rows")))
            }
            Cut::Patches { curve, .. } => curve.check(),
            Cut::Windows { sides, shift } => Windows::new(sides, shift).map(drop),
            Cut::Members => Ok(()),
        }
    }

    /// The most rows that a group is likely to have, where a member has so many. Voxels tend to lie on surfaces, so a
    /// window holds about as many as its largest face.
    pub(super) fn usual_len(self, member_rows: usize) -> usize {
        let most = match self.0 {
            Cut::Patches { size, .. } => size,
            Cut::Windows { sides: [x, y, z], .. } => x.max(y).saturating_mul(x.min(y).max(z)),
            Cut::Members => i64::MAX,
        };
        member_rows.min(most as usize)
    }
}
