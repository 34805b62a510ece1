//! The operators of sparse networks.

mod aggregation;
mod attention;
mod convolution;
mod fixed;
mod group_norm;
mod groups;
mod norms;
mod pooling;
mod runner;
mod voxelizer;
