//! Between voxels and rows, and between the rows of two batches.

pub(crate) mod centers;
pub(crate) mod components;
pub(crate) mod coordinates;
pub(crate) mod curve;
pub(crate) mod inject;
pub(crate) mod kernel_pairs;
pub(crate) mod lookup;
pub(crate) mod members;
pub(crate) mod row_map;
