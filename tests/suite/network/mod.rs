//! The operators of sparse networks.

mod convolution;
mod fixed;
mod norms;
mod pooling;
mod runner;
mod voxelizer;
