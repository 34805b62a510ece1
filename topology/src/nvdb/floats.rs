//! One member and its values, as a NanoVDB float grid.

use std::io::{self, Write};

use bytemuck::{Zeroable, bytes_of, cast_slice};

use super::float_nodes::{FloatLeaf, FloatRoot, FloatTile, Statistics};
use super::shape::FLOAT_TYPE;
use crate::tree::{
    Header, LEAF_LOG2, LOWER_LOG2, Leaf, LowerNode, RootTile, SideBits, UPPER_LOG2, UPPER_SPAN,
    UpperNode, child_at, set_bits, tile_order,
};
use crate::{Coord, Grids, IndexBox};

const HAS_MIN_MAX: u32 = 1 << 2;
const LEVEL_SET_CLASS: u32 = 1;

/// The grids and the values must be on the host.
pub(super) struct FloatGrid<'a> {
    pub(super) grids: &'a Grids,
    pub(super) member: usize,
    /// Its index among the file's grids, and their number.
    pub(super) place: [usize; 2],
    pub(super) values: &'a [f32],
    pub(super) name: &'a str,
    pub(super) background: f32,
    /// For a level set, inside which the background is negated.
    pub(super) sides: Option<SideBits<'a>>,
}

/// Bytes from the start of the grid to each of its parts.
struct Starts {
    uppers: usize,
    lowers: usize,
    leaves: usize,
    end: usize,
}

/// An upper or a lower node of the index grid. A float grid's is as large, and starts alike.
struct Parent<'a> {
    bounds: IndexBox,
    flags: u64,
    active_tiles: &'a [u64],
    children: &'a [u64],
    /// It is 2 to this power children wide.
    log2: u32,
    /// Each child is 2 to this power voxels wide.
    child_log2: u32,
}

impl<'a> From<&'a UpperNode> for Parent<'a> {
    fn from(UpperNode { bounds, flags, active_tiles, children, .. }: &'a UpperNode) -> Self {
        let (log2, child_log2) = (UPPER_LOG2, LOWER_LOG2 + LEAF_LOG2);
        Self { bounds: *bounds, flags: *flags, active_tiles, children, log2, child_log2 }
    }
}

impl<'a> From<&'a LowerNode> for Parent<'a> {
    fn from(LowerNode { bounds, flags, active_tiles, children, .. }: &'a LowerNode) -> Self {
        let (log2, child_log2) = (LOWER_LOG2, LEAF_LOG2);
        Self { bounds: *bounds, flags: *flags, active_tiles, children, log2, child_log2 }
    }
}

/// Each parent's statistics. Its children follow those of the parents before it.
fn of_parents(parents: &[Parent<'_>], children: &[Statistics]) -> Vec<Statistics> {
    let mut children = children.iter().copied();
    let of_parent = |parent: &Parent<'_>| {
        let own = children.by_ref().take(set_bits(parent.children).count());
        own.reduce(Statistics::join).unwrap_or(Statistics::zeroed())
    };
    parents.iter().map(of_parent).collect()
}

impl FloatGrid<'_> {
    fn is_inside(&self, voxel: Coord) -> bool {
        self.sides.is_some_and(|sides| sides.is_inside(&self.grids.tree(self.member), voxel))
    }

    /// The root's tiles in order, each with whether it has a child. One that has none is wholly inside.
    fn tiles(&self) -> Vec<(u64, bool)> {
        let (stored, mut tiles) = (self.grids.tree(self.member).tiles, Vec::new());
        for (at, tile) in stored.iter().enumerate() {
            tiles.push((tile.order(), true));
            let [x, y, z] = tile.upper();
            let next = stored.get(at + 1).map(RootTile::upper).filter(|next| next[..2] == [x, y]);
            let between = z + 1..next.map_or(z, |next| next[2]);
            if !between.is_empty() && self.is_inside([x, y, z + 1].map(|c| c << UPPER_SPAN)) {
                tiles.extend(between.filter_map(|z| Some((tile_order([x, y, z])?, false))));
            }
        }
        tiles
    }

    fn starts(&self, tiles: usize) -> Starts {
        let tree = self.grids.tree(self.member);
        let uppers = Header::ROOT + size_of::<FloatRoot>() + tiles * size_of::<FloatTile>();
        let lowers = uppers + size_of_val(tree.uppers);
        let leaves = lowers + size_of_val(tree.lowers);
        Starts { uppers, lowers, leaves, end: leaves + tree.leaves.len() * size_of::<FloatLeaf>() }
    }

    /// Of its root, only the box and the number of tiles hold.
    pub(super) fn header(&self) -> Header {
        let tiles = self.tiles().len();
        let Starts { uppers, lowers, leaves, end } = self.starts(tiles);
        let mut header = self.grids.layout.preamble(self.member).header;
        [header.grid.index, header.grid.count] = self.place.map(|number| number as u32);
        header.grid.grid_type = FLOAT_TYPE;
        header.grid.grid_class = if self.sides.is_some() { LEVEL_SET_CLASS } else { 0 };
        header.grid.value_count = 0;
        header.grid.bytes = end as u64;
        header.grid.blind_data_offset = end as u64;
        header.grid.flags |= HAS_MIN_MAX;
        header.grid.name[..self.name.len()].copy_from_slice(self.name.as_bytes());
        header.tree.offsets =
            [leaves, lowers, uppers, Header::ROOT].map(|at| (at - Header::TREE) as u64);
        header.root.tiles = tiles as u32;
        header
    }

    pub(super) fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let tree = self.grids.tree(self.member);
        let uppers = Vec::from_iter(tree.uppers.iter().map(Parent::from));
        let lowers = Vec::from_iter(tree.lowers.iter().map(Parent::from));
        let of_leaves = Vec::from_iter(tree.leaves.iter().filter_map(|leaf| {
            self.values_of(leaf).iter().copied().map(Statistics::of).reduce(Statistics::join)
        }));
        let of_lowers = of_parents(&lowers, &of_leaves);
        let of_uppers = of_parents(&uppers, &of_lowers);

        let tiles = self.tiles();
        let starts = self.starts(tiles.len());
        let upper_starts = (starts.uppers..).step_by(size_of::<UpperNode>());
        let lower_starts = (starts.lowers..).step_by(size_of::<LowerNode>());
        let leaf_starts = (starts.leaves..).step_by(size_of::<FloatLeaf>());
        self.write_root(out, &tiles, &of_uppers, upper_starts.clone())?;
        self.write_parents(out, &uppers, &of_uppers, upper_starts, lower_starts.clone())?;
        self.write_parents(out, &lowers, &of_lowers, lower_starts, leaf_starts)?;
        for (leaf, statistics) in tree.leaves.iter().zip(of_leaves) {
            out.write_all(bytes_of(&self.float_leaf(leaf, statistics)))?;
        }
        Ok(())
    }

    fn values_of(&self, leaf: &Leaf) -> &[f32] {
        &self.values[self.grids.tree(self.member).first_row(leaf)..][..leaf.mask.count() as usize]
    }

    /// The headers, the root and its tiles.
    fn write_root(
        &self,
        out: &mut dyn Write,
        tiles: &[(u64, bool)],
        of_uppers: &[Statistics],
        mut upper_starts: impl Iterator<Item = usize>,
    ) -> io::Result<()> {
        let header = self.header();
        let statistics = of_uppers.iter().copied().reduce(Statistics::join);
        out.write_all(&bytes_of(&header)[..Header::ROOT])?;
        out.write_all(bytes_of(&FloatRoot {
            bounds: header.root.bounds,
            tiles: header.root.tiles,
            background: self.background,
            statistics: statistics.unwrap_or(Statistics::of(self.background)),
            ..FloatRoot::zeroed()
        }))?;
        for &(order, has_child) in tiles {
            let upper = if has_child { upper_starts.next() } else { None };
            out.write_all(bytes_of(&FloatTile {
                key: RootTile::new(order, 0).key,
                child: upper.map_or(0, |start| (start - Header::ROOT) as u64),
                value: if has_child { self.background } else { -self.background },
                ..FloatTile::zeroed()
            }))?;
        }
        Ok(())
    }

    /// One level of nodes, given where each of them starts, and each of their children.
    fn write_parents(
        &self,
        out: &mut dyn Write,
        parents: &[Parent<'_>],
        statistics: &[Statistics],
        starts: impl Iterator<Item = usize>,
        mut child_starts: impl Iterator<Item = usize>,
    ) -> io::Result<()> {
        for ((parent, statistics), start) in parents.iter().zip(statistics).zip(starts) {
            let mut table = self.values_without_child(parent);
            for (slot, child_start) in set_bits(parent.children).zip(&mut child_starts) {
                table[slot] = (child_start - start) as u64;
            }
            out.write_all(bytes_of(&parent.bounds))?;
            out.write_all(bytes_of(&parent.flags))?;
            out.write_all(cast_slice(parent.active_tiles))?;
            out.write_all(cast_slice(parent.children))?;
            // The second is padding, up to the table's alignment.
            out.write_all(bytes_of(&[*statistics, Statistics::zeroed()]))?;
            out.write_all(cast_slice(&table))?;
        }
        Ok(())
    }

    /// A node's table, with the bits of the value of each slot that has no child.
    fn values_without_child(&self, parent: &Parent<'_>) -> Vec<u64> {
        let &Parent { bounds, children, log2, child_log2, .. } = parent;
        let own = bounds.min.map(|c| c >> (log2 + child_log2));
        let has_child = |slot: usize| children[slot / 64] >> (slot % 64) & 1 == 1;
        let mut table = vec![0; 64 * children.len()];
        for slot in (0..table.len()).filter(|&slot| !has_child(slot)) {
            // No surface passes between neighbours along z that have no child.
            let continues_a_run = !slot.is_multiple_of(1 << log2) && !has_child(slot - 1);
            table[slot] = if continues_a_run {
                table[slot - 1]
            } else if self.is_inside(child_at(own, slot, log2).map(|c| c << child_log2)) {
                (-self.background).to_bits().into()
            } else {
                self.background.to_bits().into()
            };
        }
        table
    }

    fn float_leaf(&self, leaf: &Leaf, statistics: Statistics) -> FloatLeaf {
        let mut values = [self.background; 512];
        let inside = self.sides.map(|sides| *sides.of_leaf(&self.grids.tree(self.member), leaf));
        for offset in set_bits(&inside.unwrap_or_default().planes) {
            values[offset] = -self.background;
        }
        for (offset, &value) in set_bits(&leaf.mask.planes).zip(self.values_of(leaf)) {
            values[offset] = value;
        }
        let &Leaf { min, extent, flags, mask, .. } = leaf;
        FloatLeaf { min, extent, flags, mask, statistics, values }
    }
}
