//! Batches to and from `.nvdb` files and plain bytes.
//!
//! Reading trusts nothing: it walks each tree with every offset checked, and has the engine build
//! the batch anew from the leaves that it found. Kernels therefore only ever see our own trees.

mod bytes;
mod codec;
mod file;
mod float_nodes;
mod floats;
mod head;
mod load;
mod loaded;
mod options;
mod parse;
mod piece;
mod save;
mod shape;

pub use loaded::Loaded;
pub use options::{LoadOptions, SaveOptions};
