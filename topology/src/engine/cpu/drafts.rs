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
    CHILD_WORDS, Census, Counts, LOWER_LOG2, Leaf, LowerNode, UPPER_LOG2, slot_of, tile_order,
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

/// Leads from coordinates to drafts.
#[derive(Clone, Copy)]
pub(super) struct Finder<'a> {
    numbers: &'a HashMap<u128, usize>,
    drafts: &'a [Draft],
}

impl<'a> Finder<'a> {
    #[inline]
    pub(super) fn draft(self, member: usize, lower: Coord) -> Option<&'a Draft> {
        Some(&self.drafts[*self.numbers.get(&name(member, lower))?])
    }

    #[inline(always)]
    pub(super) fn loose_leaf_index(self, member: usize, at: Coord) -> Option<usize> {
        self.draft(member, lower_of(at))?.loose_leaf_index(at)
    }
}

/// One number, which hashes and compares several times as fast as its parts.
#[inline]
fn name(member: usize, [x, y, z]: Coord) -> u128 {
    let pair = |low: i32, high: i32| u128::from(low as u32) | u128::from(high as u32) << 32;
    pair(member as i32, x) | pair(y, z) << 64
}

#[inline]
fn lower_of([x, y, z]: Coord) -> Coord {
    [x >> LOWER_LOG2, y >> LOWER_LOG2, z >> LOWER_LOG2]
}

impl Key {
    /// `None` past the range of coordinates.
    fn new(member: usize, at: Coord) -> Option<Self> {
        Some(Self { member, tile: tile_order(at.map(|c| c >> UPPER_LOG2))?, at })
    }
}

impl Draft {
    /// Takes its census from each child's slot and leaf, and drops the children that have none.
    pub(super) fn count(&mut self, children: impl Iterator<Item = (usize, Option<Leaf>)>) {
        let mut census = Census::EMPTY;
        for (slot, leaf) in children {
            let Some(leaf) = leaf else {
                self.children[slot / 64] &= !(1 << (slot % 64));
                continue;
            };
            census.counts.leaves += 1;
            census.counts.voxels += u64::from(leaf.mask.count());
            census.bounds = census.bounds.union(leaf.bounds());
        }
        self.census = census;
    }

    pub(super) fn child_count(&self) -> usize {
        self.children.iter().map(|word| word.count_ones() as usize).sum()
    }

    /// The index of the loose leaf `at`, which must lie in this draft.
    #[inline]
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
#[inline]
pub(super) fn set_shared_bits(word: &AtomicU64, bits: u64) {
    if word.load(Relaxed) & bits != bits {
        word.fetch_or(bits, Relaxed);
    }
}

/// Work that threads share, in pieces that are each worth a plain loop.
pub(crate) trait Sweep<T>:
    ParallelIterator<Item: IntoIterator<Item = T, IntoIter: Send>>
{
}

impl<T, S: ParallelIterator<Item: IntoIterator<Item = T, IntoIter: Send>>> Sweep<T> for S {}

/// The distinct keys among each member's lower nodes, in order.
fn keys_of(lowers: impl Sweep<(usize, Coord)>, limit: Limit) -> Result<Vec<Key>> {
    // A set stops growing once it is too large, and the error follows.
    let admit = |lowers: usize| limit.admit(lowers * size_of::<LowerNode>());
    let most = AtomicUsize::new(0);
    let fits = |lowers: usize| admit(most.fetch_max(lowers, Relaxed).max(lowers)).ok();
    let names = lowers
        .try_fold(Box::<HashSet<_>>::default, |mut names, lowers| {
            for (member, at) in lowers {
                if !names.contains(&name(member, at)) {
                    names.insert(name(member, at));
                    fits(names.len())?;
                }
            }
            Some(names)
        })
        .try_reduce(Box::default, |mut names, more| {
            names.extend(*more);
            fits(names.len()).map(|()| names)
        });
    admit(most.into_inner())?;
    let parts = (names.unwrap_or_default().into_iter())
        .map(|name| [0, 32, 64, 96].map(|shift| (name >> shift) as i32));
    let mut keys =
        Vec::from_iter(parts.filter_map(|[member, at @ ..]| Key::new(member as usize, at)));
    keys.sort_unstable();
    Ok(keys)
}

impl Drafts {
    /// With no children yet.
    fn blank(cx: &AnyContext, keys: Vec<Key>) -> Result<Self> {
        let numbers = HashMap::from_iter(keys.iter().map(|key| name(key.member, key.at)).zip(0..));
        Ok(Self { drafts: cx.scratch().zeros(keys.len())?, keys, numbers })
    }

    /// Marks each member's boxes of leaves. `marks` is swept twice: for the keys, then for the
    /// bits.
    pub(super) fn of_boxes<M>(cx: &AnyContext, marks: impl Fn() -> M, limit: Limit) -> Result<Self>
    where
        M: ParallelIterator<Item = (usize, IndexBox)>,
    {
        let lowers = marks()
            .map(|(member, leaves)| leaves.cells(LOWER_LOG2).iter().map(move |at| (member, at)));
        let mut marked = Self::blank(cx, keys_of(lowers, limit)?)?;
        let words = shared_words(marked.drafts.host_mut());
        marks().for_each(|(member, leaves)| {
            for at in leaves.cells(LOWER_LOG2).iter() {
                let Some(number) = marked.numbers.get(&name(member, at)) else { continue };
                let children = &words[number * size_of::<Draft>() / 8..];
                let IndexBox { min, max } = leaves.intersection(IndexBox::cell(at, LOWER_LOG2));
                let run = (1 << (max[2] - min[2] + 1)) - 1;
                for first in IndexBox::new(min, [max[0], max[1], min[2]]).iter() {
                    let slot = slot_of(first, LOWER_LOG2);
                    set_shared_bits(&children[slot / 64], run << (slot % 64));
                }
            }
        });
        Ok(marked)
    }

    /// As [`Self::of_boxes`], for single leaves.
    pub(super) fn of_leaves<M: Sweep<(usize, Coord)>>(
        cx: &AnyContext,
        marks: impl Fn() -> M,
        limit: Limit,
    ) -> Result<Self> {
        let lowers =
            marks().map(|marks| marks.into_iter().map(|(member, at)| (member, lower_of(at))));
        let mut marked = Self::blank(cx, keys_of(lowers, limit)?)?;
        let words = shared_words(marked.drafts.host_mut());
        marks().for_each(|marks| {
            for (member, at) in marks {
                let Some(number) = marked.numbers.get(&name(member, lower_of(at))) else {
                    continue;
                };
                let slot = slot_of(at, LOWER_LOG2);
                set_shared_bits(
                    &words[number * size_of::<Draft>() / 8 + slot / 64],
                    1 << (slot % 64),
                );
            }
        });
        Ok(marked)
    }

    pub(super) fn duplicate(&self, cx: &AnyContext) -> Result<Self> {
        let mut copy = Self::blank(cx, self.keys.clone())?;
        copy.drafts.host_mut().copy_from_slice(self.drafts.host());
        Ok(copy)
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
    pub(super) fn finder(&self) -> Finder<'_> {
        Finder { numbers: &self.numbers, drafts: self.drafts.host() }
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

    pub(super) fn par_iter_mut(
        &mut self,
    ) -> impl IndexedParallelIterator<Item = (&Key, &mut Draft)> {
        self.keys.par_iter().zip(self.drafts.host_mut())
    }
}
