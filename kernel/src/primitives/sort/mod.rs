//! The stable radix sort of keys with 32-bit values.

mod cpu;
mod cuda;

use std::mem;

use cuscratch_alloc::{Allocator, AnyBuffer, Buffer, Error, Result};

use crate::DeviceType;
use crate::runtime::together::AnyProgram;

const DIGIT_BITS: u32 = 8;
const DIGITS: usize = 1 << DIGIT_BITS;
/// The kernels keep two flags beside each count.
const MAX_PAIRS: usize = (1 << 30) - 1;

/// The program that sorts by `K`, for loading ahead of time.
pub fn sort_program<K: SortKey>() -> &'static dyn AnyProgram {
    cuda::SORT.get(size_of::<K>())
}

/// `u32` or `u64`.
pub trait SortKey: DeviceType + Into<u64> + sealed::Sealed {}

mod sealed {
    pub trait Sealed {}

    impl Sealed for u32 {}
    impl Sealed for u64 {}
}

impl SortKey for u32 {}
impl SortKey for u64 {}

/// Keys, and the values that move with them.
struct Pairs<'a, K> {
    keys: &'a mut Buffer<K, AnyBuffer>,
    values: &'a mut Buffer<u32, AnyBuffer>,
}

impl<K> Pairs<'_, K> {
    fn swap(&mut self, other: &mut Self) {
        mem::swap(self.keys, other.keys);
        mem::swap(self.values, other.values);
    }
}

/// Sorts the pairs by their keys, which must be below 2^`bits`. Equal keys keep their order.
///
/// Both buffers must be scratch of the same length, and may be replaced. It takes as much scratch
/// again, makes one pass for every 8 bits, and does not wait for the host.
///
/// ```
/// # use cuscratch_alloc::{Context, Stream};
/// let cx = Context::new(Stream::host()).erase();
/// let (mut keys, mut values) = (cx.scratch().upload(&[9u32, 4, 9])?, cx.scratch().upload(&[0, 1, 2])?);
/// cuscratch_kernel::sort_pairs(cx.scratch(), &mut keys, &mut values, 4)?;
/// assert_eq!(values.to_vec()?, [1, 0, 2]);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn sort_pairs<K: SortKey>(
    scratch: &Allocator<AnyBuffer>,
    keys: &mut Buffer<K, AnyBuffer>,
    values: &mut Buffer<u32, AnyBuffer>,
    bits: u32,
) -> Result<()> {
    let count = keys.len();
    if values.len() != count
        || keys.stream() != scratch.stream()
        || values.stream() != scratch.stream()
    {
        return Err(Error::invalid(
            "values",
            "there must be one for each key, all on the scratch's stream",
        ));
    }
    if bits as usize > 8 * size_of::<K>() {
        return Err(Error::invalid("bits", format!("a key has fewer than {bits}")));
    }
    if count > MAX_PAIRS {
        return Err(Error::invalid("keys", format!("{count} are more than {MAX_PAIRS}")));
    }
    // SAFETY: each pass writes all of the spare pairs before the next one reads them.
    let (mut spare_keys, mut spare_values) =
        unsafe { (scratch.uninit(count)?, scratch.uninit(count)?) };
    let pairs = Pairs { keys, values };
    let spare = Pairs { keys: &mut spare_keys, values: &mut spare_values };
    let passes = bits.div_ceil(DIGIT_BITS);
    match scratch.stream().queue() {
        None => cpu::sort(pairs, spare, passes),
        Some(_) => cuda::sort(scratch, pairs, spare, passes)?,
    }
    Ok(())
}
