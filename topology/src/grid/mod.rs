//! What a batch of grids is, and the values that describe one.

pub(crate) mod any;
pub(crate) mod batch;
pub(crate) mod binding;
pub(crate) mod geometry;
pub(crate) mod index_box;
pub(crate) mod neighbors;
pub(crate) mod per_axis;
pub(crate) mod positions;
pub(crate) mod runs;
pub(crate) mod transform;
#[doc(hidden)]
pub mod tree;
