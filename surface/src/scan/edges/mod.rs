//! Ending the surface where a scan does.
//!
//! A voxel that is far from the points, and has a neighbour of the other sign, is *doubtful*. A connected patch of those spans a gap
//! between the points and stays, unless it runs out of their reach. Then it lies past the scan's edge, and goes.
//!
//! Between two sheets that face one way, the distance changes sign too. It is *reversed* there: it falls along the normals. The
//! voxels beside that change go, unless a sheet needs them.

pub(super) mod cuda;

use cuscratch_alloc::{AnyContext, Result};
use cuscratch_topology::internal::tree::{LEAF_LOG2, child_at, set_bits};
use cuscratch_topology::{self as topology, Neighbors};

use super::voxels::{Around, CUBE};
use crate::AnyArray;
use crate::field::Field;

pub(super) fn drop_reversed(
    cx: &AnyContext,
    field: &Field<'_>,
    facings: &AnyArray<[i8; 3]>,
    is_kept: &mut AnyArray<u8>,
) -> Result<()> {
    if cx.stream().queue().is_some() {
        return cuda::drop_reversed(cx, field, facings, is_kept);
    }
    let (facings, is_inside) = (facings.host(), |row: usize| field.values.host()[row] < 0.0);
    field.grids.for_each_leaf(is_kept.host_mut(), 1, |member, leaf, is_kept| {
        let tree = field.grids.tree(member);
        for ((is_kept, offset), row) in
            is_kept.iter_mut().zip(set_bits(&leaf.mask.planes)).zip(tree.first_row(leaf)..)
        {
            let is_reversed = |axis: usize| {
                let (mut voxel, way) = (child_at(leaf.at(), offset, LEAF_LOG2), facings[row][axis]);
                voxel[axis] += i32::from(if is_inside(row) { -way } else { way }) / 2;
                way.abs() == 2
                    && tree.find_row(voxel).is_some_and(|other| {
                        is_inside(other) != is_inside(row) && facings[other][axis] * way > 0
                    })
            };
            *is_kept &= u8::from(!(0..3).any(is_reversed));
        }
    });
    Ok(())
}

/// Of the voxels that are far, those out of reach are not kept to begin with.
pub(super) fn trim(
    cx: &AnyContext,
    field: &Field<'_>,
    mut is_far: AnyArray<u8>,
    is_kept: &mut AnyArray<u8>,
) -> Result<()> {
    match cx.stream().queue() {
        None => find_doubtful(field, is_far.host_mut()),
        Some(_) => cuda::find_doubtful(cx, field, &mut is_far)?,
    }
    let doubtful = topology::prune(cx, field.grids, &is_far)?;
    if doubtful.voxel_count() == 0 {
        return Ok(());
    }
    let (patches, rows) = (
        topology::components(cx, &doubtful, Neighbors::Face)?,
        topology::row_map(cx, &doubtful, field.grids)?,
    );
    let mut is_open = cx.scratch().zeros::<u8>(patches.offsets.total())?;
    match cx.stream().queue() {
        None => {
            drop_open(rows.host(), patches.labels.host(), is_open.host_mut(), is_kept.host_mut())
        }
        Some(_) => cuda::drop_open(cx, &rows, &patches.labels, &mut is_open, is_kept)?,
    }
    Ok(())
}

/// Of the far voxels, it leaves the corners of cells that the surface crosses.
fn find_doubtful(field: &Field<'_>, is_far: &mut [u8]) {
    field.grids.for_each_leaf(is_far, 1, |member, leaf, is_far| {
        for (is_far, offset) in
            is_far.iter_mut().zip(set_bits(&leaf.mask.planes)).filter(|(is_far, _)| **is_far != 0)
        {
            *is_far = Around::of(field, member, child_at(leaf.at(), offset, LEAF_LOG2))
                .has_both_signs_in(CUBE)
                .into();
        }
    });
}

fn drop_open(rows: &[i64], patches: &[i64], is_open: &mut [u8], is_kept: &mut [u8]) {
    let doubtful = || rows.iter().zip(patches).map(|(&row, &patch)| (row as usize, patch as usize));
    doubtful().for_each(|(row, patch)| is_open[patch] |= 1 - is_kept[row]);
    doubtful().for_each(|(row, patch)| is_kept[row] = 1 - is_open[patch]);
}
