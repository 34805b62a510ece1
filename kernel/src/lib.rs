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

mod dtype;
mod primitives;
mod runtime;

use cuscratch_alloc::AnyArray;
pub use dtype::{DType, Float};
pub use half::{bf16, f16};
use primitives::blank::blank;
pub use primitives::scan::exclusive_sum;
pub use primitives::sort::{SortKey, sort_pairs};
pub use runtime::cache::cache_dir;
pub use runtime::launch::Launch;
pub use runtime::nvrtc::{Toolchain, nvrtc_version};
pub use runtime::program::Program;
pub use runtime::source::Source;
pub use runtime::types::{DeviceType, Ptr, PtrMut};

/// Shared between the cuscratch crates and with the macros. Not part of the public API.
#[doc(hidden)]
pub mod internal {
    pub use cuscratch_alloc::Result;

    pub use crate::primitives::ahead::{fetch_ahead, fetch_run};
    pub use crate::primitives::blank::blank;
    pub use crate::primitives::blend::{Blend, NO_ROW};
    pub use crate::primitives::checks::{Alarm, check_len, find_non_finite, on_host};
    pub use crate::primitives::forest::Forest;
    pub use crate::primitives::groups::Groups;
    pub use crate::primitives::parts::Parts;
    pub use crate::primitives::ragged::{Members, upload_words, wait_for_starts};
    pub use crate::primitives::sort::sort_program;
    pub use crate::primitives::table::{ItemSlot, ItemTable, scrambled};
    pub use crate::runtime::launch::Function;
    pub use crate::runtime::program::{Kernels, Module, assert_compiles};
    pub use crate::runtime::target::Architecture;
    pub use crate::runtime::together::{AnyProgram, load_together};
    pub use crate::runtime::types::Declarations;
    pub use crate::runtime::variants::Variants;
}
