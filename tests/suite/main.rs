//! Every operator, on both back ends, against naive oracles and NanoVDB's own bytes.
//!
//! A test's name says what it needs: `gpu` a GPU, `nvrtc` the compiler, `data` the files under
//! `CUSCRATCH_DATA`. Those are ignored by default. `large` marks what is too big for a sanitizer.

#[macro_use]
mod support;

mod allocators;
mod band_rays;
mod bands;
mod batches;
mod blocks;
mod chamfer;
mod convolution;
mod crowded;
mod data;
mod definitions;
mod edges;
mod files;
mod fixed;
mod geometry;
mod grouping;
mod interpolation;
mod maps;
mod marching;
mod matrix;
mod memory;
mod mesh_queries;
mod meshes;
mod nanovdb;
mod nearest;
mod norms;
mod orders;
mod own_kernels;
mod pooling;
mod primitives;
mod properties;
mod regions;
mod released;
mod replays;
mod sampling;
mod streams;
mod transfer;
mod value_grids;
mod within;
