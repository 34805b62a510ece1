//! The drafts of a pass, in NanoVDB's order.

use std::slice;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::{AnyContext, Result};
use foldhash::{HashMap, HashSet};
use rayon::prelude::*;

use crate::engine::Limit;
use crate::tree::{
    CHILD_WORDS, Census, Counts, LOWER_LOG2, LowerNode, UPPER_LOG2, slot_of, tile_order,
};
use crate::{AnyArray, Coord, IndexBox};

/// Which lower node a draft is. The derived order is NanoVDB's.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key {
    pub(super) member: usize,
    pub(super) tile: u64,
    pub(super) at: Coord,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Draft {
    pub(super) children: [u64; CHILD_WORDS],
    /// For loose leaves: the number of children before each word, and where the first one is.
    ranks: [u16; CHILD_WORDS],
    first_leaf: u64,
    pub(super) census: Census,
    /// What precedes it in its grid.
    pub(super) before: Counts,
}

pub(crate) struct Drafts {
    keys: Vec<Key>,
    /// From a lower node's [`name`] to its draft.
    numbers: HashMap<u128, usize>,
    drafts: AnyArray<Draft>,
}

/// One number, which hashes and compares several times as fast as its parts.
#[inline]
fn name(member: usize, [x, y, z]: Coord) -> u128 {
    let pair = |low: i32, high: i32| u128::from(low as u32) | u128::from(high as u32) << 32;
    pair(member as i32, x) | pair(y, z) << 64
}

impl Key {
    /// `None` past the range of coordinates.
    fn new(member: usize, at: Coord) -> Option<Self> {
        Some(Self { member, tile: tile_order(at.map(|c| c >> UPPER_LOG2))?, at })
    }
}

impl Draft {
    pub(super) fn child_count(&self) -> usize {
        self.children.iter().map(|word| word.count_ones() as usize).sum()
    }

    /// The index of the loose leaf `at`, which must lie in this draft.
    pub(super) fn loose_leaf_index(&self, at: Coord) -> Option<usize> {
        let slot = slot_of(at, LOWER_LOG2);
        let (word, bit) = (self.children[slot / 64], 1 << (slot % 64));
        let rank = usize::from(self.ranks[slot / 64]) + (word & (bit - 1)).count_ones() as usize;
        (word & bit != 0).then_some(self.first_leaf as usize + rank)
    }
}

/// The words of `items`, for many threads to set bits in.
pub(super) fn shared_words<T: Pod>(items: &mut [T]) -> &[AtomicU64] {
    let words: &mut [u64] = bytemuck::cast_slice_mut(items);
    const { assert!(align_of::<T>() >= align_of::<AtomicU64>()) };
    // SAFETY: the two types have one size, the alignment suffices, and the borrow is exclusive.
    unsafe { slice::from_raw_parts(words.as_mut_ptr().cast(), words.len()) }
}

/// Most marks repeat an earlier one, and reading keeps the cache line shared.
pub(super) fn set_shared_bits(word: &AtomicU64, bits: u64) {
    if word.load(Relaxed) & bits != bits {
        word.fetch_or(bits, Relaxed);
    }
}

impl Drafts {
    /// Marks each member's boxes of leaves. `marks` is swept twice: for the keys, then for the
    /// bits.
    pub(super) fn marked<M>(cx: &AnyContext, marks: impl Fn() -> M, limit: Limit) -> Result<Self>
    where
        M: ParallelIterator<Item = (usize, IndexBox)>,
    {
        // A set stops growing once it is too large, and the error follows.
        let admit = |lowers: usize| limit.admit(lowers * size_of::<LowerNode>());
        let most = AtomicUsize::new(0);
        let fits = |lowers: usize| admit(most.fetch_max(lowers, Relaxed).max(lowers)).ok();
        let lowers = marks()
            .try_fold(Box::<HashSet<_>>::default, |mut lowers, (member, leaves)| {
                for at in leaves.cells(LOWER_LOG2).iter() {
                    if lowers.insert(name(member, at)) {
                        fits(lowers.len())?;
                    }
                }
                Some(lowers)
            })
            .try_reduce(Box::default, |mut lowers, more| {
                lowers.extend(*more);
                fits(lowers.len()).map(|()| lowers)
            });
        admit(most.into_inner())?;
        let parts = lowers
            .unwrap_or_default()
            .into_iter()
            .map(|name| [0, 32, 64, 96].map(|shift| (name >> shift) as i32));
        let mut keys =
            Vec::from_iter(parts.filter_map(|[member, at @ ..]| Key::new(member as usize, at)));
        keys.sort_unstable();
        let numbers = HashMap::from_iter(keys.iter().map(|key| name(key.member, key.at)).zip(0..));

        let mut drafts = cx.scratch().zeros::<Draft>(keys.len())?;
        let words = shared_words(drafts.host_mut());
        marks().for_each(|(member, leaves)| {
            for at in leaves.cells(LOWER_LOG2).iter() {
                let Some(number) = numbers.get(&name(member, at)) else { continue };
                let children = &words[number * size_of::<Draft>() / 8..];
                let IndexBox { min, max } = leaves.intersection(IndexBox::cell(at, LOWER_LOG2));
                let run = (1 << (max[2] - min[2] + 1)) - 1;
                for first in IndexBox::new(min, [max[0], max[1], min[2]]).iter() {
                    let slot = slot_of(first, LOWER_LOG2);
                    set_shared_bits(&children[slot / 64], run << (slot % 64));
                }
            }
        });
        Ok(Self { keys, numbers, drafts })
    }

    /// Gives each draft's children a run of loose leaves, and returns the number of all.
    pub(super) fn allot(&mut self) -> usize {
        self.drafts.host_mut().iter_mut().fold(0, |first_leaf, draft| {
            draft.first_leaf = first_leaf as u64;
            let mut before = 0;
            for (rank, word) in draft.ranks.iter_mut().zip(draft.children) {
                (*rank, before) = (before, before + word.count_ones() as u16);
            }
            first_leaf + usize::from(before)
        })
    }

    #[inline]
    pub(super) fn find(&self, member: usize, lower: Coord) -> Option<&Draft> {
        Some(&self.drafts.host()[*self.numbers.get(&name(member, lower))?])
    }

    pub(super) fn of_member(&self, member: usize) -> (&[Key], &[Draft]) {
        let start = |member| self.keys.partition_point(|key| key.member < member);
        let range = start(member)..start(member + 1);
        (&self.keys[range.clone()], &self.drafts.host()[range])
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&Key, &Draft)> {
        self.keys.iter().zip(self.drafts.host())
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = (&Key, &mut Draft)> {
        self.keys.iter().zip(self.drafts.host_mut())
    }

    pub(super) fn par_iter(&self) -> impl IndexedParallelIterator<Item = (&Key, &Draft)> {
        self.keys.par_iter().zip(self.drafts.host())
    }

    pub(super) fn par_iter_mut(&mut self) -> impl ParallelIterator<Item = (&Key, &mut Draft)> {
        self.keys.par_iter().zip(self.drafts.host_mut())
    }
}
