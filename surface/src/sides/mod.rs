//! Finding the side of every voxel, once for each band.
//!
//! No surface passes between two voxels unless both are active. So sides spread: in a leaf from its active
//! voxels, and in a node from its children to its empty slots. Where a surface is open, the nearer side wins.

mod cpu;
mod cuda;

pub(crate) use cuda::{DeviceSides, program, source};
use cuscratch_alloc::{AnyContext, Fenced, Result, Stream};
use cuscratch_topology::Grids;
use cuscratch_topology::internal::tree::{LOWER_LOG2, Mask, SideBits, UPPER_LOG2};

use crate::field::Field;
use crate::{AnyArray, blank};

/// The owner of [`SideBits`]. All three are on one stream.
pub(crate) struct Sides {
    leaves: AnyArray<Mask>,
    lowers: AnyArray<u32>,
    uppers: AnyArray<u32>,
}

impl Sides {
    /// In the context's output. It does not wait.
    pub(crate) fn of(cx: &AnyContext, field: &Field<'_>) -> Result<Self> {
        Self::of_leaves(cx, field)?.with_nodes(cx, field.grids)
    }

    /// Spreads the sides of the leaves through the nodes.
    pub(crate) fn with_nodes(mut self, cx: &AnyContext, grids: &Grids) -> Result<Self> {
        self.lowers = blank(cx.output(), (grids.counts().lowers as usize) << (2 * LOWER_LOG2))?;
        self.uppers = blank(cx.output(), (grids.counts().uppers as usize) << (2 * UPPER_LOG2))?;
        match cx.stream().queue() {
            None => cpu::fill_nodes(grids, &mut self),
            Some(_) => cuda::fill_nodes(cx, grids, &self)?,
        }
        Ok(self)
    }

    /// Only for the voxels of the field's own leaves.
    pub(crate) fn of_leaves(cx: &AnyContext, field: &Field<'_>) -> Result<Self> {
        let mut sides = Self {
            leaves: blank(cx.output(), field.grids.leaf_count())?,
            lowers: blank(cx.output(), 0)?,
            uppers: blank(cx.output(), 0)?,
        };
        match cx.stream().queue() {
            None => cpu::fill_leaves(field, sides.leaves.host_mut()),
            Some(_) => cuda::fill_leaves(cx, field, &sides)?,
        }
        Ok(sides)
    }

    pub(crate) fn fence<'a>(&'a self, stream: &'a Stream) -> Result<Fenced<'a, Mask>> {
        self.leaves.view().fence("band", stream)
    }

    /// On the host.
    pub(crate) fn bits(&self) -> SideBits<'_> {
        SideBits {
            leaves: self.leaves.host(),
            lowers: self.lowers.host(),
            uppers: self.uppers.host(),
        }
    }

    /// In the context's output, on any device.
    pub(crate) fn copy_to(&self, cx: &AnyContext) -> Result<Self> {
        let Self { leaves, lowers, uppers } = self;
        Ok(Self {
            leaves: cx.upload(leaves)?,
            lowers: cx.upload(lowers)?,
            uppers: cx.upload(uppers)?,
        })
    }
}
