//! Hiding the CPU's cache misses in loops over scattered rows.

use bytemuck::{Pod, cast_slice};
use prefetch_index::prefetch_index;

/// Enough steps of a light loop to outlast a read from memory.
const STEPS: usize = 24;
const CACHE_LINE: usize = 64;

/// For a loop that is at `place` of `rows`: starts to fetch the element of `values` at which a row
/// that it will soon reach begins. Without it, each step of the loop waits for its own miss.
#[inline]
pub fn fetch_ahead<T>(rows: &[u32], place: usize, values: &[T], start_of: impl Fn(usize) -> usize) {
    if let Some(&row) = rows.get(place + STEPS) {
        // `NO_ROW` is clamped, because a test for it would often be mispredicted.
        prefetch_index(values, start_of(row as usize).min(values.len()));
    }
}

/// Starts to fetch all of a short run, so that its misses overlap.
#[inline]
pub fn fetch_run<T: Pod>(run: &[T]) {
    cast_slice::<T, u8>(run).chunks(CACHE_LINE).for_each(|line| prefetch_index(line, 0));
}
