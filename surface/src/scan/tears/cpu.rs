//! The twin of `tears.cu`.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use cuscratch_topology::internal::tree::{LEAF_LOG2, child_at, set_bits};

use super::{AT_TEAR, Border, Voxels};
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
        border.at_tears += u32::from(voxels.marks.host()[row] == AT_TEAR);
        border.piece = voxels.pieces.host()[row] as u32;
    }
}

pub(super) fn settle(voxels: &Voxels, signs: &[f32], distances: &mut [f32]) {
    for (row, border) in each(voxels).filter(|&(_, border)| signs[border] != 0.0) {
        distances[row] = signs[border] * distances[row].abs().max(f32::MIN_POSITIVE);
    }
}
