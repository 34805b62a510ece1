//! Room for a result.

use cuscratch_alloc::{Allocator, AnyArray, AnyBuffer, Result};

/// A buffer that the caller goes on to fill. It is zeroed only on the host, where safe code can see
/// it before then.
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
