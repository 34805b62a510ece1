//! Space that repeats along some axes.

use std::array;

use cuscratch_alloc::{Error, Result};

use crate::real::Coordinate;

/// A length for each axis, which is infinite where space does not repeat.
#[derive(Clone, Copy)]
pub(crate) struct Period<T>([T; 3]);

impl<T: Coordinate> Period<T> {
    pub(crate) fn none() -> Self {
        Self([T::infinity(); 3])
    }

    pub(crate) fn new(lengths: &[f64]) -> Result<Self> {
        let rounded =
            array::from_fn(|axis| lengths.get(axis).map_or(T::infinity(), |&it| T::nearest(it)));
        if rounded.iter().all(|&length| length >= T::min_positive_value()) {
            return Ok(Self(rounded));
        }
        let reason =
            format!("{lengths:?} is not positive; an axis that does not repeat has infinity");
        Err(Error::invalid("period", reason))
    }

    pub(crate) fn lengths(&self) -> [T; 3] {
        self.0
    }

    /// `None` if no axis repeats.
    pub(crate) fn shortest(&self) -> Option<T> {
        self.0.into_iter().filter(|length| length.is_finite()).reduce(T::min)
    }

    /// The image within half a period of the origin. Nothing is rounded.
    pub(crate) fn wrap(&self, point: [T; 3]) -> [T; 3] {
        array::from_fn(|axis| {
            let (length, rest) = (self.0[axis], point[axis] % self.0[axis]);
            if length.is_finite() && rest.abs() + rest.abs() > length {
                rest - length.copysign(rest)
            } else {
                rest
            }
        })
    }

    /// Along an axis, for wrapped points: the least distance to any image of those that lie from
    /// `nearest` to `farthest` away. Rounding keeps order, so none of them is nearer.
    #[inline]
    pub(crate) fn gap(&self, axis: usize, nearest: T, farthest: T) -> T {
        nearest.min(self.0[axis] - farthest)
    }
}
