//! The prefix sum.

pub(super) mod cpu;
mod cuda;

use cuscratch_alloc::{Allocator, AnyBuffer, Buffer, Result};

/// Replaces each value with the sum of those before it. The total must be below 2^62.
///
/// `values` must be on `scratch`'s stream. It takes 8 bytes of scratch per 2,048 values, and does
/// not wait for the host.
pub fn exclusive_sum(
    scratch: &Allocator<AnyBuffer>,
    values: &mut Buffer<u64, AnyBuffer>,
) -> Result<()> {
    assert_eq!(values.stream(), scratch.stream());
    match values.as_host_slice_mut() {
        Some(values) => cpu::exclusive_sum(values),
        None => cuda::exclusive_sum(scratch, values)?,
    }
    Ok(())
}
