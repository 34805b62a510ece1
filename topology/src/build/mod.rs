//! Grids from what is not a grid.

pub(crate) mod dense;
pub(crate) mod mesh;
pub(crate) mod voxelize;
