use bytemuck::{bytes_of, cast_slice};
use cuscratch_alloc::{AnyContext, Result};
use rayon::prelude::*;

use super::Pick;
use crate::AnyArray;
use crate::engine::cpu::runs_of;
use crate::tree::{Header, Layout};

pub(super) fn assemble(
    cx: &AnyContext,
    picks: &[Pick<'_>],
    layout: &Layout,
) -> Result<AnyArray<u8>> {
    let mut buffer = cx.output().zeros(layout.buffer_bytes())?;
    let (grids, directory) = buffer.host_mut().split_at_mut(layout.grid_bytes);
    directory.copy_from_slice(cast_slice(&layout.members));
    let grids = runs_of(grids, layout.members.iter().map(|member| member.byte_range().len()));
    grids.into_par_iter().zip(picks).enumerate().for_each(|(index, (grid, pick))| {
        grid.copy_from_slice(&pick.grids.bytes().host()[pick.member().byte_range()]);
        grid[..size_of::<Header>()].copy_from_slice(bytes_of(&layout.preamble(index).header));
    });
    Ok(buffer)
}
