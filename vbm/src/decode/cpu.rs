use bytemuck::{bytes_of, cast_slice_mut};
use cuscratch_alloc::{AnyContext, Result};
use cuscratch_topology::AnyGrids;

use super::Field;
use crate::binding::for_each_voxel;
use crate::{AnyArray, Blocks};

pub(super) fn decode(
    cx: &AnyContext,
    grids: &AnyGrids,
    blocks: &Blocks,
    field: Field<'_>,
) -> Result<AnyArray<u8>> {
    let bytes = blocks.rows().len() * field.row_bytes();
    // SAFETY: no kernel reads them.
    let mut decoded = unsafe { grids.blank_rows(cx.output(), bytes, field.spare())? };
    for_each_voxel(
        grids,
        blocks,
        decoded.host_mut(),
        field.row_bytes(),
        |voxel, row| match field {
            Field::LeafOffset => {
                row.copy_from_slice(bytes_of(&[voxel.leaf_index, voxel.offset as u32]))
            }
            Field::Coordinates => row.copy_from_slice(bytes_of(&voxel.ijk())),
            Field::Neighbors(steps) => {
                for (found, &step) in cast_slice_mut::<u8, i64>(row).iter_mut().zip(steps) {
                    *found = voxel.neighbor(step).map_or(-1, |row| row as i64);
                }
            }
        },
    );
    Ok(decoded)
}
