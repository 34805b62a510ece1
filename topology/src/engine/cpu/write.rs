//! Writing trees on the host.

use std::ptr;

use bytemuck::{bytes_of, cast_slice_mut};
use cuscratch_alloc::Result;
use rayon::prelude::*;

use super::{Cpu, clear};
use crate::engine::Counted;
use crate::grid::runs::runs_of;
use crate::tree::{
    HAS_BOUNDS, Header, Layout, Leaf, LowerNode, Preamble, RootTile, UPPER_LOG2, UpperNode, slot_of,
};
use crate::{AnyArray, IndexBox};

pub(super) fn write(
    counted: &Counted<'_, Cpu>,
    layout: &Layout,
    buffer: &mut AnyArray<u8>,
) -> Result<()> {
    let indices = counted.step.members.clone();
    if indices.start == 0 {
        clear(buffer)?;
    }
    let members = &layout.members[indices.clone()];
    let grids = &mut buffer.host_mut()[members[0].offset as usize..];
    let grids = runs_of(grids, members.iter().map(|member| member.byte_range().len()));
    grids.into_par_iter().zip(indices.clone()).enumerate().for_each(|(member, (grid, index))| {
        write_grid(counted, member, &layout.preamble(index), grid);
    });
    layout.write_tail(buffer.host_mut(), indices);
    Ok(())
}

fn bytes_between<A, B>(parent: &A, child: &B) -> i64 {
    (ptr::from_ref(child).addr() - ptr::from_ref(parent).addr()) as i64
}

fn write_grid(counted: &Counted<'_, Cpu>, member: usize, preamble: &Preamble, grid: &mut [u8]) {
    let counts = preamble.member.counts();
    let (grid, leaves) = grid.split_at_mut(counts.leaves_offset());
    let (grid, lowers) = grid.split_at_mut(counts.lowers_offset());
    let (grid, uppers) = grid.split_at_mut(counts.uppers_offset());
    let (header, tiles) = grid.split_at_mut(size_of::<Header>());
    let (tiles, uppers): (&mut [RootTile], &mut [UpperNode]) =
        (cast_slice_mut(tiles), cast_slice_mut(uppers));
    let (lowers, leaves): (&mut [LowerNode], &mut [Leaf]) =
        (cast_slice_mut(lowers), cast_slice_mut(leaves));
    header.copy_from_slice(bytes_of(&preamble.header));

    let (keys, drafts) = counted.drafts.of_member(member);
    let drafts: Vec<_> = keys.iter().zip(drafts).filter(|d| d.1.census.counts.leaves > 0).collect();
    uppers
        .iter_mut()
        .for_each(|upper| (upper.bounds, upper.flags) = (IndexBox::EMPTY, HAS_BOUNDS.into()));
    for ((key, draft), lower) in drafts.iter().zip(lowers.iter()) {
        let (index, slot) = (draft.before.uppers as usize, slot_of(key.at, UPPER_LOG2));
        let upper = &mut uppers[index];
        upper.table[slot] = bytes_between(upper, lower);
        upper.children[slot / 64] |= 1 << (slot % 64);
        upper.bounds = upper.bounds.union(draft.census.bounds);
        tiles[index] =
            RootTile::new(key.tile, bytes_between(&header[Header::ROOT], upper) as usize);
    }

    let runs = runs_of(leaves, drafts.iter().map(|(_, draft)| draft.child_count()));
    drafts.into_par_iter().zip(lowers).zip(runs).for_each(|(((key, draft), lower), run)| {
        (lower.bounds, lower.flags) = (draft.census.bounds, HAS_BOUNDS.into());
        lower.children = draft.children;
        let mut first_index = 1 + draft.before.voxels;
        for (leaf, (slot, at, mask)) in
            run.iter_mut().zip(counted.step.gather(key, &draft.children))
        {
            *leaf = Leaf::new(at, mask, first_index);
            lower.table[slot] = bytes_between(lower, leaf);
            first_index += u64::from(mask.count());
        }
    });
}
