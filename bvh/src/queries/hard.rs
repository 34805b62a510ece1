//! Queries that would keep one thread busy long after all others have ended.
//!
//! From the centre of a hollow sphere, for one, nearly every leaf may hold the nearest point. A thread that has gone on for
//! many rounds of leaves puts its query on a list, and a second kernel gives each of those a warp or a block.

use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::internal::fill;
use cuscratch_alloc::{AnyContext, Offsets, Result};
use cuscratch_kernel::{PtrMut, Source, device_struct};

use crate::{AnyArray, blank};

/// Any further ones stay with their threads. So many keep the card busy as they are.
const MOST_HARD: usize = 1 << 15;
/// A thread goes on for so many rounds, and one more for every so many queries, whose time hides its own.
const PATIENCE: usize = 96;
const QUERIES_PER_ROUND: usize = 2048;
/// A member with no more leaves than this is soon searched whole.
const FEW_LEAVES: usize = 512;

device_struct! {
    /// All zeros hand nothing over.
    #[derive(Clone, Copy, Pod, Zeroable)]
    pub(crate) struct Hard {
        count: PtrMut<u32>,
        turns: PtrMut<u32>,
        pub(crate) capacity: u32,
        patience: u32,
    }
}

impl Hard {
    /// Adds `lanes.cuh`.
    pub(crate) fn source(base: Source) -> Source {
        base.declare::<Self>().code("lanes.cuh", include_str!("lanes.cuh"))
    }

    /// An empty list for so many queries of a tree over `items`, and the memory that must outlive the launches.
    pub(crate) fn new(
        cx: &AnyContext,
        queries: usize,
        items: &Offsets,
        in_leaf: usize,
    ) -> Result<(Self, Option<AnyArray<u32>>)> {
        let patience = PATIENCE + queries / QUERIES_PER_ROUND;
        if items.ranges().all(|rows| rows.len() <= FEW_LEAVES.max(patience) * in_leaf) {
            return Ok((Self::zeroed(), None));
        }
        let capacity = queries.min(MOST_HARD);
        let mut words = blank(cx.scratch(), 1 + capacity)?;
        // SAFETY: the count is the first of those words.
        unsafe { fill(cx.stream(), words.device_ptr(), 0, size_of::<u32>())? };
        let (count, capacity, patience) =
            (PtrMut::from(&mut words), capacity as u32, patience as u32);
        Ok((Self { count, turns: count.offset(1), capacity, patience }, Some(words)))
    }
}
