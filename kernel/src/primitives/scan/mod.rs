//! The prefix sum.

pub(super) mod cpu;
mod cuda;

use cuscratch_alloc::{Allocator, AnyArray, AnyBuffer, Error, Result};

/// Replaces each value with the sum of those before it. The total must be below 2^62.
///
/// `values` must be on `scratch`'s stream. It takes 8 bytes of scratch per 2,048 values, and does
/// not wait for the host.
///
/// ```
/// # use cuscratch_alloc::{Context, Stream};
/// let cx = Context::new(Stream::host()).erase();
/// let mut counts = cx.upload(&[2, 0, 3, 0])?;
/// cuscratch_kernel::exclusive_sum(cx.scratch(), &mut counts)?;
/// assert_eq!(counts.to_vec()?, [0, 2, 2, 5]);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn exclusive_sum(scratch: &Allocator<AnyBuffer>, values: &mut AnyArray<u64>) -> Result<()> {
    if values.stream() != scratch.stream() {
        return Err(Error::invalid("values", "they are not on the scratch's stream"));
    }
    match values.as_host_slice_mut() {
        Some(values) => cpu::exclusive_sum(values),
        None => cuda::exclusive_sum(scratch, values)?,
    }
    Ok(())
}
