//! Reading one of our own grids on the host. `tree.cuh` is its twin.

use bytemuck::cast_slice;

use super::{
    Header, LEAF_LOG2, LOWER_LOG2, Leaf, LowerNode, Member, RootTile, UPPER_LOG2, UpperNode,
    slot_of, tile_order,
};
use crate::Coord;

#[derive(Clone, Copy)]
pub struct Tree<'a> {
    pub member: &'a Member,
    pub tiles: &'a [RootTile],
    pub uppers: &'a [UpperNode],
    pub lowers: &'a [LowerNode],
    pub leaves: &'a [Leaf],
}

/// The one of `children` that lies `offset` bytes after `parent`.
fn follow<'a, P, C>(parent: &P, offset: i64, children: &'a [C]) -> Option<&'a C> {
    let from_first = || (parent as *const P).addr() + offset as usize - children.as_ptr().addr();
    (offset != 0).then(|| &children[from_first() / size_of::<C>()])
}

impl<'a> Tree<'a> {
    /// `member` of the batch in `bytes`.
    pub fn new(bytes: &'a [u8], member: &'a Member) -> Self {
        let (grid, counts) = (&bytes[member.byte_range()], member.counts());
        Self {
            member,
            tiles: cast_slice(&grid[size_of::<Header>()..counts.uppers_offset()]),
            uppers: cast_slice(&grid[counts.uppers_offset()..counts.lowers_offset()]),
            lowers: cast_slice(&grid[counts.lowers_offset()..counts.leaves_offset()]),
            leaves: cast_slice(&grid[counts.leaves_offset()..]),
        }
    }

    pub fn find_upper(&self, at: Coord) -> Option<&'a UpperNode> {
        Some(
            &self.uppers
                [self.tiles.binary_search_by_key(&tile_order(at)?, RootTile::order).ok()?],
        )
    }

    pub fn find_lower(&self, at: Coord) -> Option<&'a LowerNode> {
        let upper = self.find_upper(at.map(|c| c >> UPPER_LOG2))?;
        follow(upper, upper.table[slot_of(at, UPPER_LOG2)], self.lowers)
    }

    pub fn child(&self, lower: &LowerNode, at: Coord) -> Option<&'a Leaf> {
        follow(lower, lower.table[slot_of(at, LOWER_LOG2)], self.leaves)
    }

    pub fn find_leaf(&self, at: Coord) -> Option<&'a Leaf> {
        self.child(self.find_lower(at.map(|c| c >> LOWER_LOG2))?, at)
    }

    /// Rows count through the whole batch.
    pub fn first_row(&self, leaf: &Leaf) -> usize {
        (self.member.before.voxels + leaf.first_index - 1) as usize
    }

    pub fn find_row(&self, voxel: Coord) -> Option<usize> {
        let leaf = self.find_leaf(voxel.map(|c| c >> LEAF_LOG2))?;
        Some(self.first_row(leaf) + leaf.rank_of(slot_of(voxel, LEAF_LOG2))?)
    }
}
