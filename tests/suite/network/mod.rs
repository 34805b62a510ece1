//! The operators of sparse networks.

mod convolution;
mod norms;
mod pooling;
