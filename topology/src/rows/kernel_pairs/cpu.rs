//! Each tap is a task.

use cuscratch_alloc::{AnyContext, Offsets, Result};
use rayon::prelude::*;

use super::{Pairing, Pairs};
use crate::grid::runs::runs_of;
use crate::tree::{LEAF_LOG2, child_at, set_bits, slot_of};

/// Calls `visit` with each source row and target row.
pub(super) fn for_each_pair(pairing: &Pairing<'_>, tap: usize, mut visit: impl FnMut(i32, i32)) {
    for member in 0..pairing.target.len() {
        let (source, target) = (pairing.source.tree(member), pairing.target.tree(member));
        // At a stride of 1, a leaf reads from eight, whose coordinates differ in their lowest bits.
        let mut recent = [None; 8];
        for leaf in target.leaves {
            for (offset, row) in set_bits(&leaf.mask.planes).zip(target.first_row(leaf)..) {
                let Some(voxel) = pairing.source_of(child_at(leaf.at(), offset, LEAF_LOG2), tap)
                else {
                    continue;
                };
                let at = voxel.map(|c| c >> LEAF_LOG2);
                let kept = &mut recent[slot_of(at, 1)];
                kept.take_if(|(kept_at, _)| *kept_at != at);
                if let (_, Some(found)) = kept.get_or_insert_with(|| (at, source.find_leaf(at)))
                    && let Some(rank) = found.rank_of(slot_of(voxel, LEAF_LOG2))
                {
                    visit((source.first_row(found) + rank) as i32, row as i32);
                }
            }
        }
    }
}

pub(super) fn pair(cx: &AnyContext, pairing: &Pairing<'_>) -> Result<Pairs> {
    let count = |tap| {
        let mut pairs = 0;
        for_each_pair(pairing, tap, |_, _| pairs += 1);
        pairs
    };
    let counts: Vec<usize> = (0..pairing.taps()).into_par_iter().map(count).collect();
    let taps = Offsets::from_counts(counts.iter().copied())?;
    let mut sides = [cx.output().zeros(taps.total())?, cx.output().zeros(taps.total())?];
    let [sources, targets] =
        sides.each_mut().map(|side| runs_of(side.host_mut(), counts.iter().copied()));
    sources.into_par_iter().zip(targets).enumerate().for_each(|(tap, (sources, targets))| {
        let mut place = 0;
        for_each_pair(pairing, tap, |source, target| {
            (sources[place], targets[place]) = (source, target);
            place += 1;
        });
    });
    Ok((taps, sides))
}
