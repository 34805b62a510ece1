//! A tree over the faces of meshes: triangles in space, or segments in the plane.
//!
//! A segment is kept as a triangle at z = 0 whose last two corners are one.

pub(crate) mod backward;
pub(crate) mod build;
pub(crate) mod closest;
pub(crate) mod nearest;
pub(crate) mod orient;
mod probes;
pub(crate) mod rays;
pub(crate) mod spot;
pub(crate) mod tree;
pub(crate) mod walk;
pub(crate) mod winding;

#[cfg(test)]
pub(crate) use tree::LEAF_FACES;
