//! The nodes of the tree.

use std::array;
use std::mem::offset_of;

use bytemuck::{Pod, Zeroable};
use cuscratch_kernel::device_struct;

use super::Mask;
use crate::{Coord, IndexBox};

/// The number of children along each axis of a node is 2 to these powers.
pub const LEAF_LOG2: u32 = 3;
pub const LOWER_LOG2: u32 = 4;
pub const UPPER_LOG2: u32 = 5;

/// The words of a lower node's mask of children.
pub const CHILD_WORDS: usize = (1 << (3 * LOWER_LOG2)) / 64;

/// The flag of a grid or node whose box is valid.
pub const HAS_BOUNDS: u8 = 2;

/// A tile's key is three fields of this width, each holding a 20-bit two's complement number.
pub(super) const TILE_FIELD_BITS: u32 = 21;
const TILE_SIGN: u64 = 1 << 19;
pub(super) const TILE_SIGN_BITS: u64 =
    TILE_SIGN | TILE_SIGN << TILE_FIELD_BITS | TILE_SIGN << (2 * TILE_FIELD_BITS);

/// The width of each of a leaf's seven running counts.
pub(super) const PREFIX_BITS: u32 = 9;

device_struct! {
    #[derive(Clone, Copy, Pod, Zeroable)]
    pub struct RootTile {
        pub key: u64,
        /// Bytes from the root to the upper node, or 0 for a tile of one value.
        pub child: i64,
        pub active: u32,
        pub padding: u32,
        pub value: u64,
    }

    #[derive(Clone, Copy, Pod, Zeroable)]
    #[repr(align(16))]
    pub struct UpperNode {
        pub bounds: IndexBox,
        pub flags: u64,
        pub active_tiles: [u64; 512],
        pub children: [u64; 512],
        pub statistics: [u64; 4],
        /// Bytes from this node to each child, and 0 where there is none.
        pub table: [i64; 32768],
    }

    #[derive(Clone, Copy, Pod, Zeroable)]
    #[repr(align(16))]
    pub struct LowerNode {
        pub bounds: IndexBox,
        pub flags: u64,
        pub active_tiles: [u64; CHILD_WORDS],
        pub children: [u64; CHILD_WORDS],
        pub statistics: [u64; 4],
        /// Bytes from this node to each child, and 0 where there is none.
        pub table: [i64; 4096],
    }

    #[derive(Clone, Copy, Pod, Zeroable)]
    pub struct Leaf {
        /// The lowest corner of the box around its voxels.
        pub min: Coord,
        /// From there to the highest corner.
        pub extent: [u8; 3],
        pub flags: u8,
        pub mask: Mask,
        /// NanoVDB's index of its first voxel, which counts from 1.
        pub first_index: u64,
        /// The number of voxels before each of the planes 1 to 7. The top bit is clear, and kernels rely on that.
        pub prefixes: u64,
    }
}

const _: () = assert!(
    size_of::<RootTile>() == 32
        && size_of::<UpperNode>() == 270_400
        && size_of::<LowerNode>() == 33_856
        && size_of::<Leaf>() == 96
);

// Kernels move these in pieces of 16 bytes: a leaf's box and flags, its mask, its two counts, the
// box and flags of an upper node, and pairs of a lower node's children.
const _: () = assert!(
    offset_of!(Leaf, extent) == 12
        && offset_of!(Leaf, flags) == 15
        && offset_of!(Leaf, mask) == 16
        && offset_of!(Leaf, first_index) == 80
        && offset_of!(Leaf, prefixes) == 88
        && offset_of!(UpperNode, bounds) == 0
        && offset_of!(UpperNode, flags) == 24
        && offset_of!(LowerNode, table).is_multiple_of(16)
);

/// The place of child `at` in its parent's table, for a parent 2^`log2` children wide.
pub fn slot_of(at: Coord, log2: u32) -> usize {
    at.iter().fold(0, |slot, &c| slot << log2 | (c & ((1 << log2) - 1)) as usize)
}

/// The inverse of [`slot_of`], for a child of `parent`.
pub fn child_at(parent: Coord, slot: usize, log2: u32) -> Coord {
    let local = |axis: usize| (slot >> ((2 - axis as u32) * log2)) as i32 & ((1 << log2) - 1);
    array::from_fn(|axis| parent[axis] << log2 | local(axis))
}

/// A number that sorts upper nodes by signed (x, y, z). `None` past the range of coordinates.
pub fn tile_order(upper: Coord) -> Option<u64> {
    upper.iter().try_fold(0, |order, &c| {
        let field = u64::try_from(i64::from(c) + TILE_SIGN as i64).ok()?;
        (field < 2 * TILE_SIGN).then_some(order << TILE_FIELD_BITS | field)
    })
}

impl RootTile {
    pub fn new(order: u64, child: usize) -> Self {
        Self { key: order ^ TILE_SIGN_BITS, child: child as i64, ..Self::zeroed() }
    }

    pub fn order(&self) -> u64 {
        self.key ^ TILE_SIGN_BITS
    }

    /// The coordinates of its upper node.
    pub fn upper(&self) -> Coord {
        let field =
            |axis: u32| self.order() >> ((2 - axis) * TILE_FIELD_BITS) & (2 * TILE_SIGN - 1);
        [0, 1, 2].map(|axis| field(axis) as i32 - TILE_SIGN as i32)
    }
}

impl Leaf {
    /// The leaf `at` with the voxels of `mask`, which must not be empty.
    pub fn new(at: Coord, mask: Mask, first_index: u64) -> Self {
        let IndexBox { min, max } = mask.bounds();
        let (mut before, mut prefixes) = (0, 0);
        for (x, plane) in (0..7).zip(mask.planes) {
            before += u64::from(plane.count_ones());
            prefixes |= before << (x * PREFIX_BITS);
        }
        Self {
            min: array::from_fn(|axis| at[axis] << LEAF_LOG2 | min[axis]),
            extent: array::from_fn(|axis| (max[axis] - min[axis]) as u8),
            flags: HAS_BOUNDS,
            mask,
            first_index,
            prefixes,
        }
    }

    /// Its coordinates, in leaves.
    pub fn at(&self) -> Coord {
        self.min.map(|c| c >> LEAF_LOG2)
    }

    pub fn bounds(&self) -> IndexBox {
        IndexBox::new(
            self.min,
            array::from_fn(|axis| self.min[axis] + i32::from(self.extent[axis])),
        )
    }

    /// The number of its voxels before the one at `offset`, if that is active.
    pub fn rank_of(&self, offset: usize) -> Option<usize> {
        let (x, bit) = (offset / 64, 1u64 << (offset % 64));
        let plane = self.mask.planes[x];
        let before = match x as u32 {
            0 => 0,
            x => (self.prefixes >> ((x - 1) * PREFIX_BITS)) % (1 << PREFIX_BITS),
        };
        let rank = before as usize + (plane & (bit - 1)).count_ones() as usize;
        (plane & bit != 0).then_some(rank)
    }
}
