//! Reading a pass's input on the host. `input.cuh` is its twin.

use rayon::iter::Either;
use rayon::prelude::*;

use super::Cpu;
use crate::engine::Input;
use crate::tree::{LEAF_LOG2, LOWER_LOG2, Leaf, Mask, Tree, child_at, set_bits};
use crate::{Coord, IndexBox};

impl Input<'_, Cpu> {
    /// A member of an input that is trees.
    pub(crate) fn tree(&self, member: usize) -> Option<Tree<'_>> {
        match self {
            Self::Trees(grids, members) => Some(grids.tree(members.start + member)),
            _ => None,
        }
    }

    /// The leaf `at`, or an empty one.
    pub(crate) fn mask(&self, member: usize, at: Coord) -> Mask {
        let leaf = match self {
            Self::Loose(loose) => (loose.drafts.finder().loose_leaf_index(member, at))
                .map(|index| &loose.leaves.host()[index]),
            _ => self.tree(member).and_then(|tree| tree.find_leaf(at)),
        };
        leaf.map_or(Mask::default(), |leaf| leaf.mask)
    }

    /// Visits each leaf in the box `leaves`. It tries each lower node of the box, or each that the
    /// member has, whichever are fewer, so that a huge stride costs no huge search.
    pub(crate) fn for_each_leaf_in(
        &self,
        member: usize,
        leaves: IndexBox,
        mut visit: impl FnMut(Coord, &Leaf),
    ) {
        let lowers = leaves.cells(LOWER_LOG2);
        let within = |lower| leaves.intersection(IndexBox::cell(lower, LOWER_LOG2)).iter();
        if let Some(tree) = self.tree(member) {
            let stored =
                tree.lowers.iter().map(|node| node.bounds.cells(LEAF_LOG2 + LOWER_LOG2).min);
            for lower in fewer(lowers, stored) {
                let Some(node) = tree.find_lower(lower) else { continue };
                within(lower)
                    .for_each(|at| tree.child(node, at).into_iter().for_each(|l| visit(at, l)));
            }
        } else if let Self::Loose(loose) = self {
            for lower in fewer(lowers, loose.drafts.of_member(member).0.iter().map(|key| key.at)) {
                let Some(draft) = loose.drafts.finder().draft(member, lower) else { continue };
                let found = within(lower).filter_map(|at| Some((at, draft.loose_leaf_index(at)?)));
                found.for_each(|(at, index)| visit(at, &loose.leaves.host()[index]));
            }
        }
    }

    /// Each member's boxes of voxels: around each leaf's, of each single voxel, or the dense boxes.
    pub(super) fn seeds(&self, by_voxel: bool) -> impl ParallelIterator<Item = (usize, IndexBox)> {
        let leaves = match self {
            Self::Boxes(boxes) => {
                return Either::Left(
                    boxes.par_iter().copied().enumerate().filter(|b| !b.1.is_empty()),
                );
            }
            Self::Trees(grids, members) => {
                let trees = members.clone().into_par_iter().map(|member| grids.tree(member));
                Either::Left(trees.enumerate().flat_map(|(member, tree)| {
                    tree.leaves.par_iter().map(move |leaf| (member, leaf))
                }))
            }
            Self::Loose(loose) => Either::Right(
                loose.leaves.host().par_iter().map(|leaf| (leaf.first_index as usize, leaf)),
            ),
        };
        Either::Right(leaves.flat_map_iter(move |(member, leaf)| {
            let voxels =
                set_bits(&leaf.mask.planes).map(|slot| child_at(leaf.at(), slot, LEAF_LOG2));
            let boxes = match by_voxel {
                true => Either::Left(voxels.map(|voxel| IndexBox::new(voxel, voxel))),
                false => Either::Right([leaf.bounds()].into_iter()),
            };
            boxes.map(move |voxels| (member, voxels))
        }))
    }
}

fn fewer(
    searched: IndexBox,
    stored: impl ExactSizeIterator<Item = Coord>,
) -> impl Iterator<Item = Coord> {
    match searched.volume() <= stored.len() as u64 {
        true => Either::Left(searched.iter()),
        false => Either::Right(stored),
    }
}
