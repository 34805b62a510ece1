//! The twin of `fill.cu`.

use std::array;

use cuscratch_topology::Grids;
use cuscratch_topology::internal::tree::{
    LEAF_LOG2, LOWER_LOG2, LOWER_SPAN, Mask, SideBits, UPPER_LOG2, child_at, set_bits,
};
use rayon::prelude::*;

use super::Sides;
use crate::Coord;
use crate::field::Field;

/// With each voxel's six neighbours in the leaf.
fn spread(planes: [u64; 8]) -> [u64; 8] {
    array::from_fn(|x| {
        let (own, across) = (planes[x], planes[x.saturating_sub(1)] | planes[(x + 1).min(7)]);
        let along_z = (own << 1 & !Mask::FIRST_COLUMN) | (own & !Mask::FIRST_COLUMN) >> 1;
        own | across | own << 8 | own >> 8 | along_z
    })
}

pub(super) fn fill_leaves(field: &Field<'_>, masks: &mut [Mask]) {
    masks.par_iter_mut().zip(field.leaves()).for_each(|(mask, (member, leaf))| {
        let mut inside = field.mask_where(member, leaf, |value| value < 0.0).planes;
        let mut known = leaf.mask.planes;
        while known != [u64::MAX; 8] {
            let reached = spread(inside);
            inside = array::from_fn(|x| inside[x] | reached[x] & !known[x]);
            known = spread(known);
        }
        mask.planes = inside;
    });
}

/// A node that is 2^`log2` children wide, each of which is 2^`span` voxels wide.
struct Node<'a> {
    corner: Coord,
    children: &'a [u64],
    log2: u32,
    span: u32,
}

impl Node<'_> {
    /// `is_inside` knows the voxels of the children.
    fn fill(&self, inside: &mut [u32], is_inside: impl Fn(Coord) -> bool) {
        let &Self { corner, children, log2, span } = self;
        let (width, last) = (1 << log2, (1 << span) - 1);
        let mut open = vec![u32::MAX >> (32 - width); inside.len()];
        set_bits(children).for_each(|slot| open[slot >> log2] &= !(1 << (slot % width)));
        let mut known = vec![0; inside.len()];
        for child in set_bits(children).map(|slot| child_at([0; 3], slot, log2)) {
            for (axis, is_upward) in (0..6).map(|way| (way / 2, way % 2 == 1)) {
                let (mut next, mut facing) = (child, [last / 2; 3]);
                next[axis] += if is_upward { 1 } else { -1 };
                facing[axis] = if is_upward { last } else { 0 };
                if !(0..width as i32).contains(&next[axis]) {
                    continue;
                }
                let line = (next[0] << log2 | next[1]) as usize;
                let bit = open[line] & 1 << next[2];
                known[line] |= bit;
                if bit != 0
                    && is_inside(array::from_fn(|i| corner[i] + (child[i] << span) + facing[i]))
                {
                    inside[line] |= bit;
                }
            }
        }

        let spread = |lines: &[u32]| {
            Vec::from_iter(lines.iter().enumerate().map(|(line, &own)| {
                let (x, y) = (line / width, line % width);
                let at = |x: usize, y: usize| lines[x.min(width - 1) * width + y.min(width - 1)];
                let across = at(x.saturating_sub(1), y)
                    | at(x + 1, y)
                    | at(x, y.saturating_sub(1))
                    | at(x, y + 1);
                (own | own << 1 | own >> 1 | across) & open[line]
            }))
        };
        // Once the inside gains nothing, all that is left is outside.
        let mut gained = 1;
        while std::mem::take(&mut gained) != 0 {
            for (line, reached) in spread(inside).into_iter().enumerate() {
                gained |= reached & !known[line];
                inside[line] |= reached & !known[line];
            }
            known = spread(&known);
        }
    }
}

pub(super) fn fill_nodes(grids: &Grids, Sides { leaves, lowers, uppers }: &mut Sides) {
    let trees = || (0..grids.len()).map(|member| grids.tree(member));
    let bits = SideBits { leaves: leaves.host(), lowers: &[], uppers: &[] };
    let nodes =
        Vec::from_iter(trees().flat_map(|tree| tree.lowers.iter().map(move |it| (tree, it))));
    lowers.host_mut().par_chunks_mut(1 << (2 * LOWER_LOG2)).zip(nodes).for_each(
        |(lines, (tree, node))| {
            let corner = node.bounds.min.map(|c| c >> LOWER_SPAN << LOWER_SPAN);
            Node { corner, children: &node.children, log2: LOWER_LOG2, span: LEAF_LOG2 }
                .fill(lines, |voxel| bits.in_lower(&tree, node, voxel));
        },
    );

    let bits = SideBits { lowers: lowers.host(), ..bits };
    let nodes =
        Vec::from_iter(trees().flat_map(|tree| tree.uppers.iter().map(move |it| (tree, it))));
    uppers.host_mut().par_chunks_mut(1 << (2 * UPPER_LOG2)).zip(nodes).for_each(
        |(lines, (tree, node))| {
            let corner = node.bounds.min.map(|c| c & -1 << (LOWER_SPAN + UPPER_LOG2));
            Node { corner, children: &node.children, log2: UPPER_LOG2, span: LOWER_SPAN }.fill(
                lines,
                |voxel| {
                    let lower = tree.find_lower(voxel.map(|c| c >> LOWER_SPAN));
                    lower.is_some_and(|lower| bits.in_lower(&tree, lower, voxel))
                },
            );
        },
    );
}
