//! Batches to and from `.nvdb` files and plain bytes.
//!
//! Reading trusts nothing: it walks each tree with every offset checked, and has the engine build
//! the batch anew from the leaves that it found. Kernels therefore only ever see our own trees.

mod bytes;
mod codec;
mod file;
mod floats;
mod load;
mod options;
mod parse;
mod save;
mod shape;
mod whole;

pub use load::{LoadOptions, Loaded};
pub use options::SaveOptions;
pub use whole::write_whole;
