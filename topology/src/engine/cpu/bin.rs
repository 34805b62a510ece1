//! Building from what is not a grid, by scattering voxels into loose leaves.

use std::mem::offset_of;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use cuscratch_alloc::{AnyContext, Result};
use rayon::prelude::*;

use super::drafts::{Drafts, Sweep, set_shared_bits, shared_words};
use super::{Cpu, empty_leaves, tally};
use crate::Coord;
use crate::engine::{Counted, Input, Limit, Loose, Step, Union};
use crate::grid::runs::runs_of;
use crate::tree::{LEAF_LOG2, LOWER_LOG2, Leaf, Mask, child_at, set_bits, slot_of};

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

    #[inline]
    pub(crate) fn of_voxel(member: usize, [x, y, z]: Coord) -> Self {
        let (leaf, offset) =
            ([x >> LEAF_LOG2, y >> LEAF_LOG2, z >> LEAF_LOG2], slot_of([x, y, z], LEAF_LOG2));
        Self { member, leaf, x: offset / 64, bits: 1 << (offset % 64) }
    }

    pub(crate) fn of_leaf(member: usize, leaf: Coord, mask: Mask) -> impl Iterator<Item = Self> {
        let planes = mask.planes.into_iter().enumerate().filter(|&(_, bits)| bits != 0);
        planes.map(move |(x, bits)| Self { member, leaf, x, bits })
    }
}

/// Counts the union of all strokes. `marks` must give the member and leaf of each, and may give
/// more. Members count from the start of `members`.
pub(crate) fn bin<'a, M: Sweep<(usize, Coord)>>(
    cx: &AnyContext,
    marks: impl Fn() -> M,
    strokes: impl Sweep<Stroke>,
    members: Range<usize>,
    limit: Limit,
) -> Result<Counted<'a, Cpu>> {
    let mut marked = Drafts::of_leaves(cx, marks, limit)?;
    let mut leaves = empty_leaves(cx, marked.allot())?;

    let words = shared_words(leaves.host_mut());
    let finder = marked.finder();
    strokes.for_each_init(Vec::new, |missing, strokes| {
        for Stroke { member, leaf, x, bits } in strokes {
            let index = finder.loose_leaf_index(member, leaf).expect("it was marked");
            let word = &words[(index * size_of::<Leaf>() + offset_of!(Leaf, mask)) / 8 + x];
            missing.push((word, bits));
        }
        // An atomic write waits for its cache miss. Reading all words first, in a loop that does nothing
        // else, lets the misses overlap.
        missing.retain(|&(word, bits)| word.load(Relaxed) & bits != bits);
        missing.drain(..).for_each(|(word, bits)| set_shared_bits(word, bits));
    });

    // The union of one input has that input's drafts, less the leaves that no stroke met.
    let mut drafts = marked.duplicate(cx)?;
    let runs = runs_of(leaves.host_mut(), marked.iter().map(|(_, draft)| draft.child_count()));
    drafts.par_iter_mut().zip(runs).for_each(|((key, draft), run)| {
        let children = draft.children;
        draft.count(set_bits(&children).zip(run).map(|(slot, leaf)| {
            let at = child_at(key.at, slot, LOWER_LOG2);
            (slot, (!leaf.mask.is_empty()).then(|| Leaf::new(at, leaf.mask, 0)))
        }));
    });
    let censuses = tally(&mut drafts, members.len());

    // The step only gathers, so its leaves need nothing but their masks.
    let loose = Loose { drafts: marked, leaves, censuses: censuses.clone() };
    let step = Step { rule: &Union, inputs: vec![Input::Loose(loose)], members };
    Ok(Counted { step, drafts, censuses })
}
