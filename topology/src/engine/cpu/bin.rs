//! Sorting rows into loose leaves on the host.

use std::mem::offset_of;
use std::ops::Range;

use cuscratch_alloc::{AnyContext, Result};
use rayon::prelude::*;

use super::drafts::{Drafts, set_shared_bits, shared_words};
use super::{Cpu, runs_of};
use crate::cloud::Cloud;
use crate::engine::{Backend, Counted, Input, Limit, Loose, Step};
use crate::merge::Union;
use crate::tree::{Census, LEAF_LOG2, LOWER_LOG2, Leaf, child_at, set_bits, slot_of};
use crate::{Coord, IndexBox};

/// Some voxels of one plane of one leaf. There must be at least one.
#[derive(Clone, Copy)]
pub(crate) struct Stroke {
    pub(crate) member: usize,
    pub(crate) leaf: Coord,
    pub(crate) x: usize,
    pub(crate) bits: u64,
}

pub(super) fn bin_cloud<'a>(
    cx: &AnyContext,
    cloud: &Cloud<'_>,
    members: Range<usize>,
    limit: Limit,
) -> Result<Counted<'a, Cpu>> {
    let rows = || cloud.par_rows(members.clone());
    if let Some(error) = rows().find_map_first(|(_, row, voxel)| Some(voxel.err()?.at(row))) {
        return Err(error);
    }
    let strokes = || {
        rows().filter_map(|(member, _, voxel)| {
            let voxel = voxel.ok()?;
            let (leaf, offset) = (voxel.map(|c| c >> LEAF_LOG2), slot_of(voxel, LEAF_LOG2));
            Some(Stroke { member, leaf, x: offset / 64, bits: 1 << (offset % 64) })
        })
    };
    bin_strokes(cx, strokes, members.clone(), limit)
}

/// Counts the union of all strokes, whose members count from the start of `members`.
pub(crate) fn bin_strokes<'a, S: ParallelIterator<Item = Stroke>>(
    cx: &AnyContext,
    strokes: impl Fn() -> S,
    members: Range<usize>,
    limit: Limit,
) -> Result<Counted<'a, Cpu>> {
    let marks = || strokes().map(|stroke| (stroke.member, IndexBox::new(stroke.leaf, stroke.leaf)));
    let mut drafts = Drafts::marked(cx, marks, limit)?;
    let mut leaves = cx.scratch().zeros::<Leaf>(drafts.allot())?;

    let words = shared_words(leaves.host_mut());
    strokes().for_each(|Stroke { member, leaf, x, bits }| {
        let draft = drafts.find(member, leaf.map(|c| c >> LOWER_LOG2));
        let index = draft.and_then(|draft| draft.loose_leaf_index(leaf)).expect("it was marked");
        set_shared_bits(&words[(index * size_of::<Leaf>() + offset_of!(Leaf, mask)) / 8 + x], bits);
    });

    let runs = runs_of(leaves.host_mut(), drafts.iter().map(|(_, draft)| draft.child_count()));
    drafts.par_iter().zip(runs).for_each(|((key, draft), run)| {
        for (leaf, slot) in run.iter_mut().zip(set_bits(&draft.children)) {
            *leaf = Leaf::new(child_at(key.at, slot, LOWER_LOG2), leaf.mask, key.member as u64);
        }
    });

    // The censuses serve only the forecast, which has nothing to say about leaves that exist.
    let loose = Loose { drafts, leaves, censuses: vec![Census::EMPTY; members.len()] };
    Cpu::count(cx, Step { rule: &Union, inputs: vec![Input::Loose(loose)], members })
}
