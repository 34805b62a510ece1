//! Items grouped by the row that each names.

mod cpu;
mod cuda;

use cuscratch_alloc::{Allocator, AnyBuffer, Result};

use super::sort::sort_pairs;
use crate::{AnyArray, blank};

/// In scratch. The items of row `r` are `order[starts[r]..starts[r + 1]]`, in ascending order. Those
/// that name no row follow the last group.
pub struct Groups {
    /// Each item once.
    pub order: AnyArray<u32>,
    /// One more than there are rows.
    pub starts: AnyArray<u32>,
}

impl Groups {
    /// `named` has a number for each item, and is on `scratch`'s stream. It is one sort, which
    /// takes 16 bytes for each item.
    pub fn new(scratch: &Allocator<AnyBuffer>, named: &AnyArray<u32>, rows: u32) -> Result<Self> {
        let (mut keys, mut order) = (blank(scratch, named.len())?, blank(scratch, named.len())?);
        match scratch.stream().queue() {
            None => cpu::key_items(named.host(), rows, keys.host_mut(), order.host_mut()),
            Some(_) => cuda::key_items(named, rows, &mut keys, &mut order)?,
        }
        sort_pairs(scratch, &mut keys, &mut order, u32::BITS - rows.leading_zeros())?;
        let mut starts = blank(scratch, rows as usize + 1)?;
        match scratch.stream().queue() {
            None => cpu::find_starts(keys.host(), starts.host_mut()),
            Some(_) => cuda::find_starts(&keys, &mut starts)?,
        }
        Ok(Self { order, starts })
    }
}
