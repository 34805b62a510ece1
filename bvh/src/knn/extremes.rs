//! Distances whose squares overflow or vanish.
//!
//! A search orders by squares, so it takes all such distances for ties. A query that has one in its
//! list is answered again, in three passes. Each finds the points of one [`Zone`], with their
//! differences scaled by a power of two, which changes no digit.

use crate::DType;
use crate::real::Coordinate;

/// Where a plain squared distance falls.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Zone {
    /// Below the least normal number, where it has lost digits.
    Vanished,
    Normal,
    Overflowed,
}

impl Zone {
    pub(super) fn of<T: Coordinate>(squared: T) -> Self {
        if squared < T::min_positive_value() {
            Self::Vanished
        } else if squared.is_finite() {
            Self::Normal
        } else {
            Self::Overflowed
        }
    }
}

/// Scaled up or down by 2 to this power, the differences of the outer zones have normal squares.
pub(super) fn scale_log2(dtype: DType) -> i32 {
    match dtype {
        DType::F32 => 100,
        _ => 600,
    }
}
