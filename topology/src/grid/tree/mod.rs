//! NanoVDB's `ValueOnIndex` format: its layout, and reading it in place on either back end.
//!
//! A grid is a header, a root with a tile for each upper node, then all upper nodes (32³ lower
//! nodes each), all lower nodes (16³ leaves each) and all leaves (8³ voxels each).
//!
//! This is shared between the cuscratch crates, and is not part of the public API.

mod header;
mod mask;
mod member;
mod node;
mod reader;
mod sides;

use cuscratch_kernel::Source;
pub use header::{GridHeader, Header, Preamble, RootHeader, TreeHeader};
pub use mask::{Mask, byte_range, set_bits};
pub use member::{Census, Counts, Directory, Layout, Member};
pub use node::{
    CHILD_WORDS, HAS_BOUNDS, LEAF_LOG2, LOWER_LOG2, Leaf, LowerNode, RootTile, UPPER_LOG2,
    UpperNode, child_at, slot_of, tile_order,
};
pub use reader::Tree;
pub use sides::{LOWER_SPAN, SideBits, UPPER_SPAN};

use crate::Coord;

/// What every program of this crate starts with: the layout, and the readers of `tree.cuh`.
pub fn source() -> Source {
    Source::new()
        .alias::<Coord>("Coord")
        .declare::<Preamble>()
        .declare::<Directory>()
        .declare::<RootTile>()
        .declare::<UpperNode>()
        .declare::<LowerNode>()
        .declare::<Leaf>()
        .constant("LEAF_LOG2", LEAF_LOG2)
        .constant("LOWER_LOG2", LOWER_LOG2)
        .constant("UPPER_LOG2", UPPER_LOG2)
        .constant("FIRST_COLUMN", Mask::FIRST_COLUMN)
        .constant("CHILD_WORDS", CHILD_WORDS as u32)
        .constant("HAS_BOUNDS", HAS_BOUNDS)
        .constant("TILE_SIGN_BITS", node::TILE_SIGN_BITS)
        .constant("TILE_FIELD_BITS", node::TILE_FIELD_BITS)
        .constant("PREFIX_BITS", node::PREFIX_BITS)
        .code("mask.cuh", include_str!("mask.cuh"))
        .code("tree.cuh", include_str!("tree.cuh"))
}
