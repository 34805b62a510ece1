//! One member and its values, as a NanoVDB float grid.

use std::io::{self, Write};
use std::mem::offset_of;

use bytemuck::{Pod, bytes_of};

use super::SaveOptions;
use super::shape::{FLOAT_TYPE, LEAF_VALUES, Shape, TILE_VALUE};
use crate::Grids;
use crate::tree::{Counts, Header, Leaf, LowerNode, RootHeader, RootTile, UpperNode, set_bits};

const HAS_MIN_MAX: u32 = 1 << 2;

/// The grids and the values must be on the host.
pub(super) struct FloatGrid<'a> {
    pub(super) grids: &'a Grids,
    pub(super) member: usize,
    pub(super) values: &'a [f32],
    pub(super) options: &'a SaveOptions,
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
fn starts(counts: Counts) -> [usize; 4] {
    let uppers = Header::ROOT + Shape::FLOAT.root + counts.uppers as usize * size_of::<RootTile>();
    let lowers = uppers + counts.uppers as usize * size_of::<UpperNode>();
    let leaves = lowers + counts.lowers as usize * size_of::<LowerNode>();
    [uppers, lowers, leaves, leaves + counts.leaves as usize * Shape::FLOAT.leaf]
}

impl FloatGrid<'_> {
    /// Of its root, only the box and the number of tiles hold.
    pub(super) fn header(&self) -> Header {
        let preamble = self.grids.layout.preamble(self.member);
        let ([uppers, lowers, leaves, end], mut header) =
            (starts(preamble.member.counts()), preamble.header);
        let grid = &mut header.grid;
        (grid.grid_type, grid.grid_class, grid.value_count) = (FLOAT_TYPE, 0, 0);
        (grid.bytes, grid.blind_data_offset, grid.flags) =
            (end as u64, end as u64, grid.flags | HAS_MIN_MAX);
        grid.name[..self.options.name.len()].copy_from_slice(self.options.name.as_bytes());
        header.tree.offsets =
            [leaves, lowers, uppers, Header::ROOT].map(|at| (at - Header::TREE) as u64);
        header
    }

    pub(super) fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let (tree, background) = (self.grids.tree(self.member), self.options.background);
        let values_of =
            |leaf: &Leaf| &self.values[tree.first_row(leaf)..][..leaf.mask.count() as usize];
        let leaves = tree
            .leaves
            .iter()
            .filter_map(|leaf| joined(values_of(leaf).iter().map(|&value| [value; 2])));
        let leaves = Vec::from_iter(leaves);
        let lowers = of_parents(tree.lowers.iter().map(|node| &node.children[..]), &leaves);
        let uppers = of_parents(tree.uppers.iter().map(|node| &node.children[..]), &lowers);
        let [first_upper, first_lower, first_leaf, _] = starts(tree.member.counts());

        let mut head =
            bytes_of(&self.header())[..Header::ROOT + offset_of!(RootHeader, padding)].to_vec();
        let [low, high] = joined(uppers.iter().copied()).unwrap_or([background; 2]);
        head.extend(bytes_of(&[background, low, high]));
        head.resize(Header::ROOT + Shape::FLOAT.root, 0);
        for (tile, at) in tree.tiles.iter().zip((first_upper..).step_by(size_of::<UpperNode>())) {
            let mut tile = RootTile::new(tile.order(), at - Header::ROOT);
            put(bytemuck::bytes_of_mut(&mut tile), TILE_VALUE, background);
            head.extend(bytes_of(&tile));
        }
        out.write_all(&head)?;

        let upper_nodes = tree.uppers.iter().map(|node| (bytes_of(node), &node.children[..]));
        self.write_nodes(
            out,
            upper_nodes.zip(uppers),
            first_upper,
            (first_lower..).step_by(size_of::<LowerNode>()),
        )?;
        let lower_nodes = tree.lowers.iter().map(|node| (bytes_of(node), &node.children[..]));
        self.write_nodes(
            out,
            lower_nodes.zip(lowers),
            first_lower,
            (first_leaf..).step_by(Shape::FLOAT.leaf),
        )?;

        for (leaf, range) in tree.leaves.iter().zip(leaves) {
            let (mut head, mut values) = ([0; LEAF_VALUES], [background; 512]);
            put(&mut head, 0, *leaf);
            put(&mut head, offset_of!(Leaf, first_index), [range, [0.0; 2]]);
            set_bits(&leaf.mask.planes)
                .zip(values_of(leaf))
                .for_each(|(offset, &value)| values[offset] = value);
            out.write_all(&head)?;
            out.write_all(bytes_of(&values))?;
        }
        Ok(())
    }

    /// Copies index nodes from `at` on, with their ranges, and tables that lead to `children`.
    fn write_nodes<'n>(
        &self,
        out: &mut dyn Write,
        nodes: impl Iterator<Item = ((&'n [u8], &'n [u64]), Range)>,
        mut at: usize,
        mut children: impl Iterator<Item = usize>,
    ) -> io::Result<()> {
        for ((node, mask), range) in nodes {
            let mut table = vec![u64::from(self.options.background.to_bits()); 64 * mask.len()];
            set_bits(mask)
                .zip(&mut children)
                .for_each(|(slot, child)| table[slot] = (child - at) as u64);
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
