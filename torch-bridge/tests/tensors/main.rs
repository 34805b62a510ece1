//! The operators on tensors, against the same mathematics in f64 tensor operations.

#[macro_use]
mod support;

mod checkpoints;
mod convolution;
mod errors;
mod fixed;
#[cfg(feature = "formats")]
mod geometry;
mod gradients;
mod grids;
mod habits;
mod interop;
mod layers;
mod networks;
mod norms;
mod point_networks;
mod points;
mod porting;
mod runner;
mod streams;
mod surfaces;
mod transformers;
mod volumes;
