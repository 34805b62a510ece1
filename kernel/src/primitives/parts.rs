//! Writing to scattered places from several threads of the host.

use std::marker::PhantomData;
use std::ops::Range;
use std::slice;

/// An array in which each task writes its own part, whatever their order.
pub struct Parts<'a, E> {
    start: *mut E,
    len: usize,
    array: PhantomData<&'a mut [E]>,
}

// SAFETY: threads get only disjoint parts, by the contract of `take`.
unsafe impl<E: Send> Sync for Parts<'_, E> {}

impl<'a, E> Parts<'a, E> {
    /// It borrows all of `array`.
    pub fn new(array: &'a mut [E]) -> Self {
        Self { start: array.as_mut_ptr(), len: array.len(), array: PhantomData }
    }

    /// # Safety
    /// No other part that is taken may overlap it.
    pub unsafe fn take(&self, part: Range<usize>) -> &'a mut [E] {
        assert!(part.start <= part.end && part.end <= self.len);
        // SAFETY: it lies within the array, and the rest is the caller's promise.
        unsafe { slice::from_raw_parts_mut(self.start.add(part.start), part.len()) }
    }
}
