//! What the kernels with tiles share.

use cuscratch_kernel::internal::Architecture;
use cuscratch_kernel::{Source, bf16, f16};

/// Adds the instructions of `architecture` to a source that has `Value`.
pub(crate) fn source(base: Source, architecture: Architecture) -> Source {
    base.needing(architecture)
        .declare::<f16>()
        .declare::<bf16>()
        .constant("IS_TURING", u32::from(architecture == Architecture::Sm75))
        .code("cores.cuh", include_str!("cores.cuh"))
}
