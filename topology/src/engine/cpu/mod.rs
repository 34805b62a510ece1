//! The engine on the host. Its drafts are sorted where the GPU's are hashed.

mod bin;
mod drafts;
mod input;
mod refill;
mod write;

pub(crate) use bin::{Stroke, bin};
use bytemuck::Pod;
use cuscratch_alloc::internal::fill;
use cuscratch_alloc::{AnyContext, Result};
use drafts::{Drafts, Key};
use rayon::prelude::*;
pub(crate) use refill::{empty, refill, refill_by_rule};

use super::{Backend, Counted, Limit, Loose, Step};
use crate::grid::runs::runs_of;
use crate::tree::{
    CHILD_WORDS, Census, Counts, LEAF_LOG2, LOWER_LOG2, Layout, Leaf, Mask, child_at, set_bits,
};
use crate::{AnyArray, Coord, IndexBox};

pub(crate) struct Cpu;

impl Backend for Cpu {
    type Drafts = Drafts;

    fn count<'a>(cx: &AnyContext, step: Step<'a, Self>) -> Result<Counted<'a, Self>> {
        step.forecast(cx)?;
        let reach = step.rule.reach();
        let marks = || {
            let seeds =
                step.inputs.par_iter().flat_map(|input| input.seeds(reach.marks_by_voxel()));
            let images = seeds.map(|(member, voxels)| (member, reach.image(voxels).0));
            images
                .filter(|(_, image)| !image.is_empty())
                .map(|(m, image)| (m, image.cells(LEAF_LOG2)))
        };
        let mut drafts = Drafts::of_boxes(cx, marks, Limit::of_machine(cx))?;
        drafts.par_iter_mut().for_each(|(key, draft)| {
            let marked = draft.children;
            let leaves = step.gather(key, &marked);
            draft.count(leaves.map(|(slot, at, mask)| {
                (slot, (!mask.is_empty()).then(|| Leaf::new(at, mask, 0)))
            }));
        });
        let censuses = tally(&mut drafts, step.members.len());
        Ok(Counted { step, drafts, censuses })
    }

    fn keep(cx: &AnyContext, counted: Counted<'_, Self>) -> Result<Loose<Self>> {
        let Counted { step, mut drafts, censuses } = counted;
        let mut leaves = empty_leaves(cx, drafts.allot())?;
        let runs = runs_of(leaves.host_mut(), drafts.iter().map(|(_, draft)| draft.child_count()));
        drafts.par_iter().zip(runs).for_each(|((key, draft), run)| {
            for (leaf, (_, at, mask)) in run.iter_mut().zip(step.gather(key, &draft.children)) {
                *leaf = Leaf::new(at, mask, key.member as u64);
            }
        });
        Ok(Loose { drafts, leaves, censuses })
    }

    fn write(
        _: &AnyContext,
        counted: Counted<'_, Self>,
        layout: &Layout,
        buffer: &mut AnyArray<u8>,
    ) -> Result<()> {
        write::write(&counted, layout, buffer)
    }
}

impl Step<'_, Cpu> {
    /// The slot, coordinates and mask of each of a draft's children.
    fn gather<'s>(
        &'s self,
        key: &'s Key,
        children: &'s [u64; CHILD_WORDS],
    ) -> impl Iterator<Item = (usize, Coord, Mask)> + 's {
        set_bits(children).map(|slot| {
            let at = child_at(key.at, slot, LOWER_LOG2);
            let mask = self.rule.gather(&self.inputs, key.member, at);
            (slot, at, self.rule.bounds().map_or(mask, |bounds| mask & Mask::within(bounds, at)))
        })
    }
}

/// Zeroes on all threads. For a sparse grid this, with its page faults, is much of the work.
fn clear<T: Pod>(buffer: &mut AnyArray<T>) -> Result<()> {
    const BYTES_EACH: usize = 1 << 19;
    let (stream, start, bytes) =
        (buffer.stream(), buffer.device_ptr(), buffer.len() * size_of::<T>());
    (0..bytes).into_par_iter().step_by(BYTES_EACH).try_for_each(|first| {
        // SAFETY: the fills lie apart, and within the buffer, which nothing else borrows.
        unsafe { fill(stream, start + first as u64, 0, BYTES_EACH.min(bytes - first)) }
    })
}

fn empty_leaves(cx: &AnyContext, len: usize) -> Result<AnyArray<Leaf>> {
    // SAFETY: they are cleared before anything reads them.
    let mut leaves = unsafe { cx.scratch().uninit(len)? };
    clear(&mut leaves).map(|()| leaves)
}

/// Sums each member's drafts, and notes in each what precedes it in its grid.
fn tally(drafts: &mut Drafts, members: usize) -> Vec<Census> {
    let (mut censuses, mut last_upper) = (vec![Census::EMPTY; members], None);
    for (key, draft) in drafts.iter_mut().filter(|(_, draft)| draft.census.counts.leaves > 0) {
        let Census { counts, bounds } = &mut censuses[key.member];
        let upper = Some((key.member, key.tile));
        counts.uppers += u32::from(upper != last_upper);
        last_upper = upper;
        draft.before = Counts { uppers: counts.uppers - 1, ..*counts };
        *counts = *counts + Counts { lowers: 1, ..draft.census.counts };
        *bounds = IndexBox::union(*bounds, draft.census.bounds);
    }
    censuses
}
