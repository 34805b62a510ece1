//! Clearing specks and bubbles.
//!
//! Where a part is about as thin as a voxel, a few voxels can be cut off from the rest of their side. They get the other sign, unless all lie by smooth
//! points, as those of a small object in a coarse grid do.

pub(super) mod cuda;

use cuscratch_alloc::{AnyContext, Result};
use cuscratch_topology::Grids;
use cuscratch_topology::internal::tree::{LEAF_LOG2, Tree, child_at, set_bits};

use super::tears::BY_SHEET;
use super::voxels::{beside, turn};
use crate::band::Bare;
use crate::{AnyArray, Coord};

/// Of so few voxels, one has no neighbour among them along some axis. The GPU starts only from such a one.
const LARGEST: usize = 7;

/// The traits are those of cells that include the band.
pub(super) fn clear(
    cx: &AnyContext,
    Bare { grids, distances }: &mut Bare,
    (cells, traits): (&Grids, &AnyArray<u8>),
) -> Result<()> {
    let mut marks = cx.scratch().zeros::<u8>(distances.len())?;
    if cx.stream().queue().is_some() {
        return cuda::clear(cx, grids, (cells, traits), &mut marks, distances);
    }
    let distances = distances.host_mut();
    grids.for_each_leaf(marks.host_mut(), 1, |member, leaf, marks| {
        let (tree, cells) = (grids.tree(member), cells.tree(member));
        let is_rough =
            |voxel| cells.find_row(voxel).is_some_and(|row| traits.host()[row] & BY_SHEET == 0);
        for ((mark, offset), row) in
            marks.iter_mut().zip(set_bits(&leaf.mask.planes)).zip(tree.first_row(leaf)..)
        {
            let voxel = child_at(leaf.at(), offset, LEAF_LOG2);
            let is_alike = |other: usize| (distances[other] < 0.0) == (distances[row] < 0.0);
            *mark = speck_at(&tree, voxel, is_alike)
                .is_some_and(|speck| speck.into_iter().any(is_rough))
                .into();
        }
    });
    distances
        .iter_mut()
        .zip(marks.host())
        .filter(|(_, mark)| **mark != 0)
        .for_each(|(distance, _)| turn(distance));
    Ok(())
}

/// The voxels that are connected to this one through faces, unless they are too many. It is repeated to fill the list.
fn speck_at(
    tree: &Tree<'_>,
    voxel: Coord,
    is_alike: impl Fn(usize) -> bool,
) -> Option<[Coord; LARGEST]> {
    let (mut found, mut len) = ([voxel; LARGEST], 1);
    for step in 0..6 * LARGEST {
        let next = beside(found[step / 6], step % 6);
        if !found.contains(&next) && tree.find_row(next).is_some_and(&is_alike) {
            *found.get_mut(len)? = next;
            len += 1;
        }
    }
    Some(found)
}
