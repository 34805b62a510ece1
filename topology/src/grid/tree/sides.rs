//! Which side of a level set each voxel is on, active or not. The surface crate finds them, and has this file's twin.

use super::{
    LEAF_LOG2, LOWER_LOG2, Leaf, LowerNode, Mask, RootTile, Tree, UPPER_LOG2, slot_of, tile_order,
};
use crate::Coord;

/// A lower and an upper node are 2 to these powers voxels wide.
pub const LOWER_SPAN: u32 = LEAF_LOG2 + LOWER_LOG2;
pub const UPPER_SPAN: u32 = LOWER_SPAN + UPPER_LOG2;

/// A bit for each voxel of a batch's leaves, and for each slot of its nodes that has no child. It is set inside.
///
/// A node has a word for each line of slots along z.
#[derive(Clone, Copy)]
pub struct SideBits<'a> {
    pub leaves: &'a [Mask],
    pub lowers: &'a [u32],
    pub uppers: &'a [u32],
}

fn bit_of_slot(lines: &[u32], node: usize, at: Coord, log2: u32) -> bool {
    let slot = slot_of(at, log2);
    lines[node << (2 * log2) | slot >> log2] >> (slot % (1 << log2)) & 1 == 1
}

fn place_in<T>(all: &[T], one: &T) -> usize {
    all.element_offset(one).expect("it is a node of this tree")
}

impl SideBits<'_> {
    pub fn of_leaf(&self, tree: &Tree<'_>, leaf: &Leaf) -> &Mask {
        &self.leaves[tree.member.before.leaves as usize + place_in(tree.leaves, leaf)]
    }

    /// For a voxel within `leaf`.
    pub fn in_leaf(&self, tree: &Tree<'_>, leaf: &Leaf, voxel: Coord) -> bool {
        self.of_leaf(tree, leaf).has(slot_of(voxel, LEAF_LOG2))
    }

    /// For a voxel within `lower`.
    pub fn in_lower(&self, tree: &Tree<'_>, lower: &LowerNode, voxel: Coord) -> bool {
        let at = voxel.map(|c| c >> LEAF_LOG2);
        let number = tree.member.before.lowers as usize + place_in(tree.lowers, lower);
        match tree.child(lower, at) {
            Some(leaf) => self.in_leaf(tree, leaf, voxel),
            None => bit_of_slot(self.lowers, number, at, LOWER_LOG2),
        }
    }

    /// A voxel beyond the grid's box is on the side of the nearest one within. One in no upper node is on the
    /// side of the nearest node along z, and outside if there is none.
    pub fn is_inside(&self, tree: &Tree<'_>, voxel: Coord) -> bool {
        let bounds = tree.member.census.bounds;
        let mut voxel = [0, 1, 2].map(|i| voxel[i].max(bounds.min[i]).min(bounds.max[i]));
        let at = voxel.map(|c| c >> UPPER_SPAN);
        let after = tree.tiles.partition_point(|tile| Some(tile.order()) <= tile_order(at));
        let is_in_column = |tile: &RootTile| tile.upper()[..2] == at[..2];
        let mut nearby = after.saturating_sub(1)..tree.tiles.len().min(after + 1);
        let Some(tile) = nearby.find(|&tile| is_in_column(&tree.tiles[tile])) else { return false };
        let bottom = tree.tiles[tile].upper()[2] << UPPER_SPAN;
        voxel[2] = voxel[2].clamp(bottom, bottom + ((1 << UPPER_SPAN) - 1));

        let (at, number) =
            (voxel.map(|c| c >> LOWER_SPAN), tree.member.before.uppers as usize + tile);
        match tree.find_lower(at) {
            Some(lower) => self.in_lower(tree, lower, voxel),
            None => bit_of_slot(self.uppers, number, at, UPPER_LOG2),
        }
    }
}
