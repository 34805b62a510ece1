//! Which side of a band a voxel is on if it is not active. The twin of `sides.cuh`.
//!
//! Within a leaf, both sides spread from its active voxels. Elsewhere, the first active voxel in each of the
//! six directions has a vote, so that a hole in the band does no harm.

use std::array;

use cuscratch_topology::internal::Solid;
use cuscratch_topology::internal::tree::{
    LEAF_LOG2, LOWER_LOG2, Leaf, Mask, Tree, UPPER_LOG2, slot_of,
};

use crate::Coord;
use crate::field::Field;

/// The leaf that holds `voxel`, or else how many low bits of a coordinate the empty node around it spans.
pub(crate) fn leaf_or_gap<'a>(tree: &Tree<'a>, voxel: Coord) -> Result<&'a Leaf, u32> {
    let at = |span: u32| voxel.map(|c| c >> span);
    let (of_lower, of_upper) = (LEAF_LOG2 + LOWER_LOG2, LEAF_LOG2 + LOWER_LOG2 + UPPER_LOG2);
    match tree.find_lower(at(of_lower)) {
        Some(lower) => tree.child(lower, at(LEAF_LOG2)).ok_or(LEAF_LOG2),
        None => Err(if tree.find_upper(at(of_upper)).is_some() { of_lower } else { of_upper }),
    }
}

/// With each voxel's six neighbours in the leaf.
fn spread(planes: [u64; 8]) -> [u64; 8] {
    array::from_fn(|x| {
        let (own, across) = (planes[x], planes[x.saturating_sub(1)] | planes[(x + 1).min(7)]);
        own | across
            | own << 8
            | own >> 8
            | (own << 1 & !Mask::FIRST_COLUMN)
            | (own & !Mask::FIRST_COLUMN) >> 1
    })
}

impl Field<'_> {
    fn first_along(
        &self,
        member: usize,
        mut voxel: Coord,
        axis: usize,
        is_upward: bool,
    ) -> Option<f32> {
        let tree = self.grids.tree(member);
        let bounds = tree.member.census.bounds;
        while (0..3).all(|i| (bounds.min[i]..=bounds.max[i]).contains(&voxel[i])) {
            let low_bits = match leaf_or_gap(&tree, voxel)
                .map(|leaf| self.value_in(member, leaf, slot_of(voxel, LEAF_LOG2)))
            {
                Ok(Some(value)) => return Some(value),
                Ok(None) => 0,
                Err(span) => (1 << span) - 1,
            };
            voxel[axis] = if is_upward {
                (voxel[axis] | low_bits).checked_add(1)
            } else {
                (voxel[axis] & !low_bits).checked_sub(1)
            }?;
        }
        None
    }
}

impl Solid for Field<'_> {
    fn inside_leaf(&self, member: usize, leaf: &Leaf) -> Mask {
        let (mut inside, mut known) =
            (self.mask_where(member, leaf, |value| value < 0.0).planes, leaf.mask.planes);
        while known != [u64::MAX; 8] {
            let reached = spread(inside);
            (inside, known) =
                (array::from_fn(|x| inside[x] | reached[x] & !known[x]), spread(known));
        }
        Mask { planes: inside }
    }

    fn is_inside(&self, member: usize, voxel: Coord) -> bool {
        let votes = (0..6).filter_map(|way| self.first_along(member, voxel, way / 2, way % 2 == 1));
        votes.filter(|&value| value < 0.0).count() > 3
    }
}
