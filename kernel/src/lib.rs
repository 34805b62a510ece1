//! Compiles CUDA C++ at run time, caches it on disk, and launches it with typed arguments.
//!
//! Declare the kernels' signatures with [`kernels!`], and structs that they share with Rust with
//! [`device_struct!`]. The C++ side gets the structs' definitions from Rust, and a signature that
//! differs between the two fails to compile.
//!
//! ```no_run
//! use cuscratch_alloc::{Context, Stream};
//! use cuscratch_kernel::{Launch, Program, PtrMut, Source, kernels};
//!
//! kernels! {
//!     struct Kernels {
//!         fn iota(out: PtrMut<u32>, len: u32);
//!     }
//! }
//!
//! static IOTA: Program<Kernels> = Program::new("iota", || {
//!     Source::new().code("iota.cu", r#"
//!         KERNEL iota(u32* out, u32 len) {
//!             if (thread_index() < len) out[thread_index()] = thread_index();
//!         }"#)
//! });
//!
//! let cx = Context::new(Stream::cuda(0)?);
//! let mut out = cx.output().zeros::<u32>(100)?;
//! let launch = Launch::over(cx.stream(), out.len(), 256);
//! // SAFETY: the kernel writes only the 100 elements of `out`.
//! unsafe { IOTA.load(cx.stream())?.iota(launch, (&mut out).into(), 100)? };
//! # Ok::<(), cuscratch_alloc::Error>(())
//! ```

mod blend;
mod cache;
mod checks;
mod launch;
mod nvrtc;
mod program;
mod scan;
mod sort;
mod source;
mod together;
mod types;

pub use cache::cache_dir;
use cuscratch_alloc::{Allocator, AnyBuffer, Buffer, Result};
pub use launch::Launch;
pub use nvrtc::nvrtc_version;
pub use program::Program;
pub use source::Source;
pub use types::{DeviceType, Ptr, PtrMut};

/// Shared between the cuscratch crates and with the macros. Not part of the public API.
#[doc(hidden)]
pub mod internal {
    pub use cuscratch_alloc::Result;

    pub use crate::blank;
    pub use crate::blend::{Blend, NO_ROW};
    pub use crate::checks::{Alarm, check_len, find_non_finite};
    pub use crate::launch::Function;
    pub use crate::program::{Kernels, Module, assert_compiles};
    pub use crate::scan::exclusive_sum;
    pub use crate::sort::{SORTS, SortKey, sort_pairs};
    pub use crate::together::{AnyProgram, load_together};
    pub use crate::types::Declarations;
}

/// Memory whose buffer type is hidden.
type AnyArray<T> = Buffer<T, AnyBuffer>;

/// A buffer that the caller goes on to fill. It is zeroed only on the host, where safe code can see
/// it before then.
#[doc(hidden)]
pub fn blank<T: bytemuck::Pod>(
    allocator: &Allocator<AnyBuffer>,
    len: usize,
) -> Result<AnyArray<T>> {
    match allocator.stream().queue() {
        None => allocator.zeros(len),
        // SAFETY: only kernels read device memory, and each launch answers for what it reads.
        Some(_) => unsafe { allocator.uninit(len) },
    }
}
