//! One member and its values, as a NanoVDB float grid.

use std::io::{self, Write};
use std::mem::offset_of;

use bytemuck::{Pod, bytes_of};

use super::shape::{FLOAT_TYPE, LEAF_VALUES, Shape, TILE_VALUE};
use crate::tree::{
    Counts, Header, LEAF_LOG2, LOWER_LOG2, Leaf, LowerNode, Mask, RootHeader, RootTile, UPPER_LOG2,
    UpperNode, child_at, set_bits, tile_order,
};
use crate::{Coord, Grids, IndexBox};

const HAS_MIN_MAX: u32 = 1 << 2;
const LEVEL_SET_CLASS: u32 = 1;
/// An upper node is 2 to this power voxels wide.
const TILE_LOG2: u32 = LEAF_LOG2 + LOWER_LOG2 + UPPER_LOG2;

/// Which of the voxels that are not active lie inside a level set.
pub trait Solid {
    /// Those of one of the member's leaves. The bits of active voxels do not matter.
    fn inside_leaf(&self, member: usize, leaf: &Leaf) -> Mask;

    /// One that is in no leaf.
    fn is_inside(&self, member: usize, voxel: Coord) -> bool;
}

/// The grids and the values must be on the host.
pub(super) struct FloatGrid<'a> {
    pub(super) grids: &'a Grids,
    pub(super) member: usize,
    pub(super) values: &'a [f32],
    pub(super) name: &'a str,
    pub(super) background: f32,
    /// For a level set, inside which the background is negated.
    pub(super) solid: Option<&'a dyn Solid>,
}

/// The least and the greatest active value under a node.
type Range = [f32; 2];

fn put(bytes: &mut [u8], at: usize, value: impl Pod) {
    bytes[at..][..size_of_val(&value)].copy_from_slice(bytes_of(&value));
}

fn joined(ranges: impl Iterator<Item = Range>) -> Option<Range> {
    ranges.reduce(|[low, high], [a, b]| [low.min(a), high.max(b)])
}

/// Each parent's range. Its children follow those of the parents before it.
fn of_parents<'a>(masks: impl Iterator<Item = &'a [u64]>, children: &[Range]) -> Vec<Range> {
    let mut children = children.iter().copied();
    masks
        .map(|mask| joined(children.by_ref().take(set_bits(mask).count())).unwrap_or_default())
        .collect()
}

/// Bytes from the start of the grid to its upper nodes, lower nodes, leaves and end. The upper and
/// lower nodes are as large as an index grid's.
fn starts(counts: Counts, tiles: usize) -> [usize; 4] {
    let uppers = Header::ROOT + Shape::FLOAT.root + tiles * size_of::<RootTile>();
    let lowers = uppers + counts.uppers as usize * size_of::<UpperNode>();
    let leaves = lowers + counts.lowers as usize * size_of::<LowerNode>();
    [uppers, lowers, leaves, leaves + counts.leaves as usize * Shape::FLOAT.leaf]
}

impl FloatGrid<'_> {
    fn is_inside(&self, voxel: Coord) -> bool {
        self.solid.is_some_and(|solid| solid.is_inside(self.member, voxel))
    }

    /// The root's tiles in order, each with whether it has a child. One that has none is wholly inside.
    fn tiles(&self) -> Vec<(u64, bool)> {
        let (stored, mut tiles) = (self.grids.tree(self.member).tiles, Vec::new());
        for (at, tile) in stored.iter().enumerate() {
            tiles.push((tile.order(), true));
            let [x, y, z] = tile.upper();
            let next = stored.get(at + 1).map(RootTile::upper).filter(|next| next[..2] == [x, y]);
            let between = z + 1..next.map_or(z, |next| next[2]);
            if !between.is_empty() && self.is_inside([x, y, z + 1].map(|c| c << TILE_LOG2)) {
                tiles.extend(between.filter_map(|z| Some((tile_order([x, y, z])?, false))));
            }
        }
        tiles
    }

    /// Of its root, only the box and the number of tiles hold.
    pub(super) fn header(&self) -> Header {
        let (preamble, tiles) = (self.grids.layout.preamble(self.member), self.tiles().len());
        let ([uppers, lowers, leaves, end], mut header) =
            (starts(preamble.member.counts(), tiles), preamble.header);
        let grid = &mut header.grid;
        (grid.grid_type, grid.value_count, header.root.tiles) = (FLOAT_TYPE, 0, tiles as u32);
        grid.grid_class = if self.solid.is_some() { LEVEL_SET_CLASS } else { 0 };
        (grid.bytes, grid.blind_data_offset, grid.flags) =
            (end as u64, end as u64, grid.flags | HAS_MIN_MAX);
        grid.name[..self.name.len()].copy_from_slice(self.name.as_bytes());
        header.tree.offsets =
            [leaves, lowers, uppers, Header::ROOT].map(|at| (at - Header::TREE) as u64);
        header
    }

    pub(super) fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let (tree, background, tiles) =
            (self.grids.tree(self.member), self.background, self.tiles());
        let values_of =
            |leaf: &Leaf| &self.values[tree.first_row(leaf)..][..leaf.mask.count() as usize];
        let leaves = tree
            .leaves
            .iter()
            .filter_map(|leaf| joined(values_of(leaf).iter().map(|&value| [value; 2])));
        let leaves = Vec::from_iter(leaves);
        let lowers = of_parents(tree.lowers.iter().map(|node| &node.children[..]), &leaves);
        let uppers = of_parents(tree.uppers.iter().map(|node| &node.children[..]), &lowers);
        let [first_upper, first_lower, first_leaf, _] = starts(tree.member.counts(), tiles.len());

        let mut head =
            bytes_of(&self.header())[..Header::ROOT + offset_of!(RootHeader, padding)].to_vec();
        let [low, high] = joined(uppers.iter().copied()).unwrap_or([background; 2]);
        head.extend(bytes_of(&[background, low, high]));
        head.resize(Header::ROOT + Shape::FLOAT.root, 0);
        let mut children = (first_upper - Header::ROOT..).step_by(size_of::<UpperNode>());
        for (order, has_child) in tiles {
            let mut tile =
                RootTile::new(order, has_child.then(|| children.next()).flatten().unwrap_or(0));
            put(
                bytemuck::bytes_of_mut(&mut tile),
                TILE_VALUE,
                if has_child { background } else { -background },
            );
            head.extend(bytes_of(&tile));
        }
        out.write_all(&head)?;

        let upper_nodes =
            tree.uppers.iter().map(|node| (bytes_of(node), &node.children[..], node.bounds));
        self.write_nodes(
            out,
            upper_nodes.zip(uppers),
            [UPPER_LOG2, LOWER_LOG2 + LEAF_LOG2],
            first_upper,
            (first_lower..).step_by(size_of::<LowerNode>()),
        )?;
        let lower_nodes =
            tree.lowers.iter().map(|node| (bytes_of(node), &node.children[..], node.bounds));
        self.write_nodes(
            out,
            lower_nodes.zip(lowers),
            [LOWER_LOG2, LEAF_LOG2],
            first_lower,
            (first_leaf..).step_by(Shape::FLOAT.leaf),
        )?;

        for (leaf, range) in tree.leaves.iter().zip(leaves) {
            let (mut head, mut values) = ([0; LEAF_VALUES], [background; 512]);
            put(&mut head, 0, *leaf);
            put(&mut head, offset_of!(Leaf, first_index), [range, [0.0; 2]]);
            let inside =
                self.solid.map(|solid| solid.inside_leaf(self.member, leaf)).unwrap_or_default();
            set_bits(&inside.planes).for_each(|offset| values[offset] = -background);
            set_bits(&leaf.mask.planes)
                .zip(values_of(leaf))
                .for_each(|(offset, &value)| values[offset] = value);
            out.write_all(&head)?;
            out.write_all(bytes_of(&values))?;
        }
        Ok(())
    }

    /// Copies index nodes from `at` on, with their ranges, and tables that lead to `children`. A node
    /// is 2^`log2` children wide, and each of those 2^`child_log2` voxels.
    fn write_nodes<'n>(
        &self,
        out: &mut dyn Write,
        nodes: impl Iterator<Item = ((&'n [u8], &'n [u64], IndexBox), Range)>,
        [log2, child_log2]: [u32; 2],
        mut at: usize,
        mut children: impl Iterator<Item = usize>,
    ) -> io::Result<()> {
        for ((node, mask, bounds), range) in nodes {
            let (own, mut run) = (bounds.min.map(|c| c >> (log2 + child_log2)), None);
            let entry = |slot: usize| {
                // Neighbours along z that have no child are on one side.
                let has_child = mask[slot / 64] >> (slot % 64) & 1 == 1;
                run.take_if(|_| has_child || slot.is_multiple_of(1 << log2));
                let is_inside =
                    || self.is_inside(child_at(own, slot, log2).map(|c| c << child_log2));
                match has_child {
                    true => children.next().map_or(0, |child| (child - at) as u64),
                    false if *run.get_or_insert_with(is_inside) => {
                        (-self.background).to_bits().into()
                    }
                    false => self.background.to_bits().into(),
                }
            };
            let table = Vec::from_iter((0..64 * mask.len()).map(entry));
            let mut head = node[..node.len() - size_of_val(&table[..])].to_vec();
            let statistics = head.len() - Shape::FLOAT.statistics;
            put(&mut head, statistics, range);
            out.write_all(&head)?;
            out.write_all(bytemuck::cast_slice(&table))?;
            at += node.len();
        }
        Ok(())
    }
}
