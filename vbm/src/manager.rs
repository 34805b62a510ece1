//! The handle, and how rows map to its blocks.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, Range};

use cuscratch_alloc::{DeviceBuffer, ScratchBuffer, View};
use cuscratch_topology::{AnyGrids, Grids};

use crate::AnyArray;

/// The blocks of one batch, in buffers of the type `O`. Made by [`build`](crate::build).
///
/// It dereferences to [`Blocks`], which has the methods, and is what decoding takes.
pub struct BlockManager<O: ScratchBuffer = DeviceBuffer> {
    pub(crate) blocks: Blocks<[(); 0]>,
    pub(crate) buffer_type: PhantomData<O>,
}

/// A [`BlockManager`] of any buffer type.
///
/// Each member of the batch has its own run of blocks, which is byte for byte what NanoVDB builds
/// for it alone. At most one unused block lies between two members. Unused entries, there and up
/// to the capacity, are zero. For a batch of fixed capacity, they may instead be left from an earlier build.
///
/// As with [`AnyGrids`], `Tail` only serves to give it no size of its own.
pub struct Blocks<Tail: ?Sized = [()]> {
    pub(crate) first_leaf_ids: AnyArray<u32>,
    pub(crate) jump_map: AnyArray<u64>,
    /// What was asked for, which a rebuild cuts to each new batch.
    pub(crate) wanted_rows: Range<usize>,
    pub(crate) tiling: Tiling,
    pub(crate) block_count: usize,
    /// The id of the batch, if the last build succeeded.
    pub(crate) bound_to: Option<u64>,
    pub(crate) _tail: Tail,
}

/// Which rows are cut into blocks, and how. `vbm.cuh` has its twin.
#[derive(Clone, Debug)]
pub(crate) struct Tiling {
    pub(crate) rows: Range<usize>,
    pub(crate) log2_width: u32,
}

/// One member's share of a [`Tiling`].
pub(crate) struct Share {
    pub(crate) rows: Range<usize>,
    pub(crate) blocks: Range<usize>,
}

impl Tiling {
    /// A member starts at the block that its first row would fall in, plus one for each member
    /// before it. That leaves room for their last, partial blocks, and needs no table.
    pub(crate) fn share(&self, grids: &AnyGrids, member: usize) -> Share {
        let cut = |member: usize| {
            grids.host_offsets().as_slice()[member].clamp(self.rows.start, self.rows.end)
        };
        let rows = cut(member)..cut(member + 1);
        let first = ((rows.start - self.rows.start) >> self.log2_width) + member;
        Share { blocks: first..first + rows.len().div_ceil(1 << self.log2_width), rows }
    }

    pub(crate) fn block_count(&self, grids: &AnyGrids) -> usize {
        if grids.is_fixed() {
            return self.most_blocks(grids.rows().max(1), grids.len());
        }
        grids.len().checked_sub(1).map_or(0, |last| self.share(grids, last).blocks.end)
    }

    /// However the rows are shared among the members.
    pub(crate) fn most_blocks(&self, rows: usize, members: usize) -> usize {
        if rows == 0 { 0 } else { rows.div_ceil(1 << self.log2_width) + members.saturating_sub(1) }
    }

    pub(crate) fn words_per_block(&self) -> usize {
        (1 << self.log2_width) / 64
    }
}

impl Blocks {
    /// A block has 2 to this power of voxels.
    pub fn log2_width(&self) -> u32 {
        self.tiling.log2_width
    }

    /// The rows of the batch that the blocks cover.
    pub fn rows(&self) -> Range<usize> {
        self.tiling.rows.clone()
    }

    /// The number of blocks in use.
    pub fn block_count(&self) -> usize {
        self.block_count
    }

    /// The number of blocks that there is room for.
    pub fn capacity(&self) -> usize {
        self.first_leaf_ids.len()
    }

    /// Whether the blocks were last built for this very batch. A copy of it is another batch, and so is
    /// one of fixed capacity after a rebuild.
    pub fn is_bound_to(&self, grids: &AnyGrids) -> bool {
        self.bound_to == Some(grids.id())
    }

    /// A member's run of blocks. `None` unless the blocks are bound to `grids`, and it has that
    /// member.
    pub fn blocks_of(&self, grids: &Grids, member: usize) -> Option<Range<usize>> {
        (self.is_bound_to(grids) && member < grids.len())
            .then(|| self.tiling.share(grids, member).blocks)
    }

    /// NanoVDB's `firstLeafID`, up to the capacity: for each block, the leaf of its first voxel,
    /// counted within the member.
    pub fn first_leaf_ids(&self) -> View<'_, u32> {
        self.first_leaf_ids.view()
    }

    /// NanoVDB's `jumpMap`, up to the capacity: for each block, 2^L bits, of which bit `p` is set
    /// if a leaf starts at position `p > 0`.
    pub fn jump_map(&self) -> View<'_, u64> {
        self.jump_map.view()
    }
}

impl<O: ScratchBuffer> Deref for BlockManager<O> {
    type Target = Blocks;

    fn deref(&self) -> &Blocks {
        &self.blocks
    }
}

impl fmt::Debug for Blocks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Blocks")
            .field("log2_width", &self.log2_width())
            .field("rows", &self.rows())
            .field("block_count", &self.block_count)
            .field("capacity", &self.capacity())
            .finish()
    }
}

impl<O: ScratchBuffer> fmt::Debug for BlockManager<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}
