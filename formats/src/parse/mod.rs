//! What the readers of all formats share.

mod axes;
mod columns;
mod job;
mod polygons;
mod rows;
pub(crate) mod scalar;
pub(crate) mod text;

pub(crate) use axes::{NO_COLUMN, Numbers, choose_axes, find_axes};
pub(crate) use columns::{Column, MOST_COLUMNS};
pub(crate) use job::Reading;
pub(crate) use polygons::Polygons;
pub(crate) use rows::Rows;
pub(crate) use scalar::{Endian, Scalar, bytes_at};

/// The error of a damaged file. The file's name is added when it leaves the crate.
macro_rules! fault {
    ($($reason:tt)*) => {
        cuscratch_base::Error::format(None, format!($($reason)*))
    };
}

/// Returns a [`fault`] unless a condition holds.
macro_rules! ensure {
    ($holds:expr, $($reason:tt)*) => {
        if !$holds {
            return Err($crate::parse::fault!($($reason)*));
        }
    };
}

pub(crate) use {ensure, fault};
