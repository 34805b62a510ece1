//! The twin of `tears.cu`.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use cuscratch_topology::Grids;
use cuscratch_topology::internal::tree::{LEAF_LOG2, child_at, set_bits};

use super::{AT_TEAR, BY_SHEET, Border, CHANGED, LOOSE, STEPS, Voxels};
use crate::field::Field;
use crate::scan::voxels::{Around, CUBE};

/// It says whether there is any tear.
pub(super) fn mark(field: &Field<'_>, marks: &mut [u8]) -> bool {
    let is_torn = AtomicBool::new(false);
    field.grids.for_each_leaf(marks, 1, |member, leaf, marks| {
        for (mark, offset) in marks.iter_mut().zip(set_bits(&leaf.mask.planes)) {
            let found = Around::of(field, member, child_at(leaf.at(), offset, LEAF_LOG2));
            *mark = if found.is_at_tear() { AT_TEAR } else { found.lacks_any_of(CUBE).into() };
        }
        if marks.contains(&AT_TEAR) {
            is_torn.store(true, Relaxed);
        }
    });
    is_torn.into_inner()
}

/// Each one's row and border.
fn each(voxels: &Voxels) -> impl Iterator<Item = (usize, usize)> {
    voxels
        .rows
        .host()
        .iter()
        .zip(voxels.borders.host())
        .map(|(&row, &border)| (row as usize, border as usize))
}

pub(super) fn count(voxels: &Voxels, distances: &[f32], borders: &mut [Border]) {
    for (row, border) in each(voxels) {
        let border = &mut borders[border];
        border.sides[usize::from(distances[row] < 0.0)] += 1;
        border.by_sheets[usize::from(distances[row] < 0.0)] +=
            u32::from(voxels.traits.host()[row] & BY_SHEET);
        border.at_tears += u32::from(voxels.marks.host()[row] == AT_TEAR);
        border.piece = voxels.pieces.host()[row] as u32;
    }
}

pub(super) fn settle(grids: &Grids, voxels: &mut Voxels, signs: &[f32], distances: &mut [f32]) {
    let turn = |distance: &mut f32| {
        *distance = if *distance < 0.0 { -*distance } else { -distance.max(f32::MIN_POSITIVE) }
    };
    let is_wrong = |&(row, border): &(usize, usize)| {
        signs[border] != 0.0 && (signs[border] < 0.0) != (distances[row] < 0.0)
    };
    for (row, _) in Vec::from_iter(each(voxels).filter(is_wrong)) {
        voxels.marks.host_mut()[row] = CHANGED;
        turn(&mut distances[row]);
    }
    for step in CHANGED..CHANGED + STEPS {
        let (before, traits) = (voxels.marks.host().to_vec(), voxels.traits.host());
        grids.for_each_leaf(voxels.marks.host_mut(), 1, |member, leaf, marks| {
            let tree = grids.tree(member);
            for ((mark, offset), row) in
                marks.iter_mut().zip(set_bits(&leaf.mask.planes)).zip(tree.first_row(leaf)..)
            {
                let leads_here = |side: usize| {
                    let mut voxel = child_at(leaf.at(), offset, LEAF_LOG2);
                    voxel[side / 2] += [-1, 1][side % 2];
                    tree.find_row(voxel).is_some_and(|other| {
                        before[other] == step && (distances[other] < 0.0) != (distances[row] < 0.0)
                    })
                };
                if *mark == 0 && traits[row] & LOOSE != 0 && (0..6).any(leads_here) {
                    *mark = step + 1;
                }
            }
        });
        distances
            .iter_mut()
            .zip(voxels.marks.host())
            .filter(|(_, mark)| **mark == step + 1)
            .for_each(|(distance, _)| turn(distance));
    }
}
