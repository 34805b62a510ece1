use bytemuck::bytes_of;
use cuscratch_alloc::{AnyContext, Result};
use rayon::prelude::*;

use super::Pick;
use crate::AnyArray;
use crate::grid::runs::runs_of;
use crate::tree::{Header, Layout};

pub(super) fn assemble(
    cx: &AnyContext,
    picks: &[Pick<'_>],
    layout: &Layout,
) -> Result<AnyArray<u8>> {
    let mut buffer = cx.output().zeros(layout.buffer_bytes())?;
    let grids =
        runs_of(buffer.host_mut(), layout.members.iter().map(|member| member.byte_range().len()));
    grids.into_par_iter().zip(picks).enumerate().for_each(|(index, (grid, pick))| {
        grid.copy_from_slice(&pick.grids.buffer.host()[pick.member.byte_range()]);
        grid[..size_of::<Header>()].copy_from_slice(bytes_of(&layout.preamble(index).header));
    });
    layout.write_tail(buffer.host_mut(), 0..picks.len());
    Ok(buffer)
}
