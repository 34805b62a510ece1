//! Building from what is not a grid, by scattering voxels into loose leaves.

use std::mem::offset_of;
use std::ops::Range;

use cuscratch_alloc::{AnyContext, Result};
use rayon::prelude::*;

use super::Cpu;
use super::drafts::{Drafts, set_shared_bits, shared_words};
use crate::engine::{Backend, Counted, Input, Limit, Loose, Step, Union};
use crate::grid::runs::runs_of;
use crate::tree::{Census, LOWER_LOG2, Leaf, Mask, child_at, set_bits};
use crate::{Coord, IndexBox};

/// Some voxels of one plane of one leaf. There must be at least one.
#[derive(Clone, Copy)]
pub(crate) struct Stroke {
    pub(crate) member: usize,
    pub(crate) leaf: Coord,
    pub(crate) x: usize,
    pub(crate) bits: u64,
}

impl Stroke {
    pub(crate) fn mark(self) -> (usize, Coord) {
        (self.member, self.leaf)
    }

    pub(crate) fn of_leaf(member: usize, leaf: Coord, mask: Mask) -> impl Iterator<Item = Self> {
        let planes = mask.planes.into_iter().enumerate().filter(|&(_, bits)| bits != 0);
        planes.map(move |(x, bits)| Self { member, leaf, x, bits })
    }
}

/// Counts the union of all strokes. `marks` must give the member and leaf of each, and may give
/// more. Members count from the start of `members`.
pub(crate) fn bin<'a, M: ParallelIterator<Item = (usize, Coord)>>(
    cx: &AnyContext,
    marks: impl Fn() -> M,
    strokes: impl ParallelIterator<Item = Stroke>,
    members: Range<usize>,
    limit: Limit,
) -> Result<Counted<'a, Cpu>> {
    let marks = || marks().map(|(member, leaf)| (member, IndexBox::new(leaf, leaf)));
    let mut drafts = Drafts::marked(cx, marks, limit)?;
    let mut leaves = cx.scratch().zeros::<Leaf>(drafts.allot())?;

    let words = shared_words(leaves.host_mut());
    strokes.for_each(|Stroke { member, leaf, x, bits }| {
        let draft = drafts.find(member, leaf.map(|c| c >> LOWER_LOG2));
        let index = draft.and_then(|draft| draft.loose_leaf_index(leaf)).expect("it was marked");
        set_shared_bits(&words[(index * size_of::<Leaf>() + offset_of!(Leaf, mask)) / 8 + x], bits);
    });

    let runs = runs_of(leaves.host_mut(), drafts.iter().map(|(_, draft)| draft.child_count()));
    drafts.par_iter().zip(runs).for_each(|((key, draft), run)| {
        for (leaf, slot) in run.iter_mut().zip(set_bits(&draft.children)) {
            if leaf.mask != Mask::default() {
                *leaf = Leaf::new(child_at(key.at, slot, LOWER_LOG2), leaf.mask, key.member as u64);
            }
        }
    });

    // The censuses serve only the forecast, which has nothing to say about leaves that exist.
    let loose = Loose { drafts, leaves, censuses: vec![Census::EMPTY; members.len()] };
    Cpu::count(cx, Step { rule: &Union, inputs: vec![Input::Loose(loose)], members })
}
