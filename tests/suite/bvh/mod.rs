//! Trees over points and meshes, and farthest point sampling.

mod chamfer;
pub(crate) mod fps;
mod interpolation;
pub(crate) mod knn;
pub(crate) mod mesh_queries;
mod normals;
mod radius_search;
