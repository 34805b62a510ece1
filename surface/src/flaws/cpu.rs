//! The twin of `flaws.cu`.

use std::array;

use cuscratch_bvh::internal::{Facet, Walker};
use cuscratch_topology::internal::runs_of;
use cuscratch_topology::internal::tree::{
    LEAF_LOG2, Leaf, Mask, SideBits, Tree, child_at, set_bits,
};
use glam::{IVec3, Vec3};
use rayon::prelude::*;

use super::{BESIDE, INWARD, NEAR, ON_FACE, PROBE, Search};
use crate::faces::{Faces, normal_of};
use crate::sign::THRESHOLD;

/// The voxels that have a neighbour of the other sign, and those that have six.
fn compare(tree: &Tree<'_>, sides: SideBits<'_>, leaf: &Leaf) -> [Mask; 2] {
    let inside = sides.of_leaf(tree, leaf).planes;
    let (mut any, mut all) = ([0; 8], leaf.mask.planes);
    for (axis, is_upward) in (0..6).map(|way| (way / 2, way % 2 == 1)) {
        let step = IVec3::AXES[axis] * if is_upward { 1 } else { -1 };
        let next = tree.find_leaf((IVec3::from(leaf.at()) + step).into());
        let shifted = |own: [u64; 8], beyond: [u64; 8]| {
            let column = Mask::FIRST_COLUMN;
            array::from_fn::<_, 8, _>(|x| match (axis, is_upward) {
                (0, false) => {
                    if x == 0 {
                        beyond[7]
                    } else {
                        own[x - 1]
                    }
                }
                (0, true) => {
                    if x == 7 {
                        beyond[0]
                    } else {
                        own[x + 1]
                    }
                }
                (1, false) => own[x] << 8 | beyond[x] >> 56,
                (1, true) => own[x] >> 8 | beyond[x] << 56,
                (_, false) => (own[x] << 1 & !column) | (beyond[x] >> 7 & column),
                (_, true) => (own[x] & !column) >> 1 | (beyond[x] & column) << 7,
            })
        };
        let active = shifted(leaf.mask.planes, next.map_or([0; 8], |it| it.mask.planes));
        let theirs = shifted(inside, next.map_or([0; 8], |it| sides.of_leaf(tree, it).planes));
        for x in 0..8 {
            let differs = active[x] & (theirs[x] ^ inside[x]);
            (any[x], all[x]) = (any[x] | differs, all[x] & differs);
        }
    }
    [any, all].map(|planes| Mask { planes })
}

fn is_buried(walker: &Walker<'_>, voxel: Vec3) -> bool {
    let has_area = |facet: &Facet| normal_of(facet) != Vec3::ZERO;
    let Some(contact) = walker.nearest(voxel, BESIDE * BESIDE, &has_area) else { return true };
    let middle = contact.facet.corners().into_iter().sum::<Vec3>() / 3.0;
    let point = contact.point.move_towards(middle, INWARD);
    let normal = normal_of(&contact.facet);
    let depth = PROBE.max(point.abs().max_element() * 4.0 * f32::EPSILON);
    let is_inside = |probe: Vec3| walker.winding_number(probe).abs() > THRESHOLD;
    is_inside(point + normal * depth) == is_inside(point - normal * depth)
}

/// Whether there are any.
pub(super) fn find(search: Search<'_>, sizes: &[f32], flaws: &mut [Mask]) -> bool {
    let Search { distances, sides, faces, mended } = search;
    let (leaves, mends) = (distances.leaves(), mended.is_some());
    let counts = leaves.iter().map(|(_, leaf)| usize::from(mends) * leaf.mask.count() as usize);
    let runs = runs_of(mended.map_or(&mut [], |values| values.host_mut()), counts);
    (leaves, &mut *flaws, runs).into_par_iter().for_each(|((member, leaf), flaws, mended)| {
        let tree = distances.grids.tree(member);
        let [opposed, alone] = compare(&tree, sides.bits(), leaf);
        let values = &distances.values.host()[tree.first_row(leaf)..];
        for (rank, offset) in set_bits(&leaf.mask.planes).enumerate() {
            let distance = values[rank].abs() / sizes[member];
            let voxel = IVec3::from(child_at(leaf.at(), offset, LEAF_LOG2));
            let is_buried =
                |faces: &Faces| is_buried(&faces.walker(member), faces.local(member, voxel));
            let is_speck = alone.has(offset) && distance <= ON_FACE;
            let is_doubted = is_speck || (!opposed.has(offset) && distance <= NEAR);
            let is_flaw = (opposed.has(offset) && distance > BESIDE)
                || (is_doubted && faces.is_some_and(is_buried));
            if is_speck && mends {
                mended[rank] = -mended[rank];
            }
            flaws.planes[offset / 64] |= u64::from(is_flaw) << (offset % 64);
        }
    });
    flaws.iter().any(|mask| !mask.is_empty())
}
