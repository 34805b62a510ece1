//! Features from points to voxels, and back.

pub(crate) mod pool;
pub(crate) mod sampling;
