//! From text to a launch: compiling, caching, and types that Rust and CUDA C++ share.

pub(crate) mod cache;
pub(crate) mod launch;
pub(crate) mod nvrtc;
pub(crate) mod program;
pub(crate) mod source;
pub(crate) mod target;
pub(crate) mod together;
pub(crate) mod types;
pub(crate) mod variants;
