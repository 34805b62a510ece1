//! Every operator, on both back ends, against naive oracles and NanoVDB's own bytes.
//!
//! A test's name says what it needs: `gpu` a GPU, `nvrtc` the compiler, `data` the files under
//! `CUSCRATCH_DATA`. Those are ignored by default. `large` marks what is too big for a sanitizer.

#[macro_use]
mod support;

mod alloc;
mod allocator_matrix;
mod bvh;
mod data;
mod kernel;
mod manual;
mod network;
mod released;
mod scratch_limits;
mod surface;
mod topology;
mod vbm;
mod volume;
