//! Stream-ordered memory for CUDA and the host, from a pool that the caller picks by type.
//!
//! A [`ScratchBuffer`] is one allocation from some pool. A [`Context`] names a [`Stream`], one
//! buffer type for temporaries and one for results, and is the first argument of every cuscratch
//! operator. Memory is held as a typed [`Buffer`] and lent as a [`View`].
//!
//! ```
//! use cuscratch_alloc::{Context, DeviceBuffer, Stream, Tracked, TrackedPool};
//!
//! let pool = TrackedPool::default();
//! let cx = Context::new(Stream::host()).with_output_in::<Tracked<DeviceBuffer>>(pool.clone());
//! let numbers = cx.upload(&[1u32, 2, 3])?;
//! assert_eq!(pool.usage().current_bytes, 12);
//! assert_eq!(numbers.to_vec()?, [1, 2, 3]);
//! # Ok::<(), cuscratch_alloc::Error>(())
//! ```

mod adaptors;
mod allocator;
mod buffer;
mod buffers;
mod context;
mod determinism;
mod driver;
mod features;
mod gpu;
mod graph;
mod launch_arguments;
mod mailbox;
mod neighbor_lists;
mod notice;
mod ragged;
mod scratch;
mod staged;
mod stream;
pub mod testing;
mod transfer;
mod view;

pub use adaptors::{
    AnyBuffer, AnyPool, Arena, ArenaPool, Limited, LimitedPool, Tracked, TrackedPool, Usage,
};
pub use allocator::Allocator;
pub use buffer::{AnyArray, Buffer};
pub use buffers::{DeviceBuffer, DevicePool, UnifiedBuffer, UnifiedPool};
pub use context::{AnyContext, Context};
/// The version of cudarc whose streams and slices this crate accepts.
pub use cudarc;
pub use cuscratch_base::{Device, Error, Offsets, Result};
pub use determinism::Determinism;
pub use features::Features;
pub use gpu::GpuInfo;
pub use graph::Graph;
pub use neighbor_lists::NeighborLists;
pub use ragged::Ragged;
pub use scratch::{ALIGNMENT, ScratchBuffer};
pub use stream::Stream;
pub use view::{Fenced, View};

/// Shared between the cuscratch crates. Not part of the public API.
#[doc(hidden)]
pub mod internal {
    pub use cuscratch_base::internal::{host_memory, write_whole};

    pub use crate::driver::{Bound, Check, version as driver_version};
    pub use crate::gpu::Gpu;
    pub use crate::graph::{
        Executable, GraphMemory, Reads, Recording, UNCAPTURABLE_MEMORY, branches, padding,
    };
    pub use crate::mailbox::{Mailbox, Pinned};
    pub use crate::neighbor_lists::{RowsOf, Searched};
    pub use crate::notice::{Notice, Watch};
    pub use crate::staged::Staged;
    pub use crate::stream::Queue;
    pub use crate::transfer::{copy, fill};
}
