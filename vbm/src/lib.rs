//! NanoVDB's VoxelBlockManager: from a row to its voxel, without a search through the leaves.
//!
//! A [`BlockManager`] cuts a grid's rows into blocks of 2^L. For each block it holds the leaf of
//! the first voxel, and a bit for each place where another leaf starts. A kernel can then give each
//! thread one active voxel, however full or empty the leaves are.
//!
//! ```
//! use cuscratch_alloc::{Context, Stream};
//! use cuscratch_topology::{self as topology, IndexBox, Transform};
//! use cuscratch_vbm::{self as vbm, BlockOptions};
//!
//! let cx = Context::new(Stream::host());
//! let grid = topology::from_dense(&cx, &[IndexBox::new([0; 3], [2; 3])], Transform::IDENTITY)?;
//! let blocks = vbm::build(&cx, &grid, BlockOptions::default())?;
//! let sums = vbm::stencil(&cx, &grid, &blocks, &[1.0; 27], &[[[1.0; 3]; 3]; 3], 0.0)?.to_vec()?;
//! assert_eq!((sums[0], sums[13]), (8.0, 27.0));
//! # Ok::<(), cuscratch_alloc::Error>(())
//! ```
//!
//! No function here waits for the host or takes scratch, so each can be captured in a
//! [`Graph`](cuscratch_alloc::Graph). To decode in a kernel of your own, see [`source`].

mod binding;
mod build;
mod decode;
mod manager;
mod stencil;

pub use binding::{Binding, BlockView, source};
pub use build::{BlockOptions, build};
use cuscratch_alloc::AnyArray;
pub use decode::{coordinates, leaf_offsets, neighbors};
pub use manager::{BlockManager, Blocks};
pub use stencil::stencil;
