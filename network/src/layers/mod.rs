//! The rules by which layers find their voxels, kernel maps and shapes, whatever holds the features.

pub(crate) mod conv;
pub(crate) mod grid;
pub(crate) mod shape;
pub(crate) mod site;
