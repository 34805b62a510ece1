//! Trees over points and meshes, and farthest point sampling.

mod chamfer;
pub(crate) mod fps;
mod interpolation;
pub(crate) mod knn;
mod mesh_gradients;
pub(crate) mod mesh_queries;
mod mesh_rays;
mod normals;
mod normals_facing;
mod normals_scenes;
mod normals_views;
mod radius_search;
