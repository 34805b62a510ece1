//! The twin of `tears.cu`.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use cuscratch_alloc::{AnyContext, Result};
use cuscratch_topology::Grids;
use cuscratch_topology::internal::tree::{LEAF_LOG2, child_at, set_bits};

use super::{AT_TEAR, BY_SHEET, Border, CHANGED, LOOSE, STEPS, Voxels};
use crate::field::Field;
use crate::scan::voxels::{Around, CUBE, beside, turn};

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

pub(super) fn count(voxels: &Voxels, distances: &[f32], borders: &mut [Border]) {
    for (&row, &border) in voxels.rows.host().iter().zip(voxels.borders.host()) {
        let (row, border) = (row as usize, &mut borders[border as usize]);
        border.sides[usize::from(distances[row] < 0.0)] += 1;
        border.by_sheets[usize::from(distances[row] < 0.0)] +=
            u32::from(voxels.traits.host()[row] & BY_SHEET);
        border.at_tears += u32::from(voxels.marks.host()[row] == AT_TEAR);
        border.piece = voxels.pieces.host()[row] as u32;
    }
}

pub(super) fn settle(
    cx: &AnyContext,
    grids: &Grids,
    voxels: &mut Voxels,
    signs: &[f32],
    distances: &mut [f32],
) -> Result<()> {
    for (&row, &border) in voxels.rows.host().iter().zip(voxels.borders.host()) {
        let (row, sign) = (row as usize, signs[border as usize]);
        if sign != 0.0 && (sign < 0.0) != (distances[row] < 0.0) {
            voxels.marks.host_mut()[row] = CHANGED;
            turn(&mut distances[row]);
        }
    }
    let mut earlier = cx.scratch().zeros::<u8>(distances.len())?;
    for step in CHANGED..CHANGED + STEPS {
        earlier.host_mut().copy_from_slice(voxels.marks.host());
        let (before, traits) = (earlier.host(), voxels.traits.host());
        grids.for_each_leaf(voxels.marks.host_mut(), 1, |member, leaf, marks| {
            let tree = grids.tree(member);
            for ((mark, offset), row) in
                marks.iter_mut().zip(set_bits(&leaf.mask.planes)).zip(tree.first_row(leaf)..)
            {
                let leads_here = |side: usize| {
                    let voxel = beside(child_at(leaf.at(), offset, LEAF_LOG2), side);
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
    Ok(())
}
