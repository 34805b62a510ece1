use rayon::prelude::*;

use super::{Direction, Shape};

/// Where a voxel lies in one channel of one member, if it is in the box.
fn cell_of(shape: &Shape<'_>, voxel: [i32; 3]) -> Option<usize> {
    (0..3).try_fold(0, |cell, axis| {
        let along = usize::try_from(i64::from(voxel[axis]) - i64::from(shape.min[axis])).ok()?;
        (along < shape.sides[axis]).then(|| cell * shape.sides[axis] + along)
    })
}

/// Neither array is empty.
pub(super) fn copy(
    shape: Shape<'_>,
    direction: Direction,
    voxels: &[[i32; 3]],
    values: &[u8],
    result: &mut [u8],
) {
    let Shape { grids, channels, element_bytes: bytes, sides, .. } = shape;
    let (starts, cells) = (grids.host_offsets().as_slice(), sides.iter().product::<usize>());
    let element = |index: usize| &values[index * bytes..][..bytes];
    match direction {
        Direction::ToDense => {
            result.par_chunks_mut(cells * bytes).enumerate().for_each(|(volume, result)| {
                let (member, channel) = (volume / channels, volume % channels);
                for (row, &voxel) in
                    (starts[member]..starts[member + 1]).zip(&voxels[starts[member]..])
                {
                    if let Some(cell) = cell_of(&shape, voxel) {
                        result[cell * bytes..][..bytes]
                            .copy_from_slice(element(row * channels + channel));
                    }
                }
            })
        }
        Direction::ToRows => {
            result.par_chunks_mut(channels * bytes).enumerate().for_each(|(row, result)| {
                let is_live = row < grids.host_offsets().total();
                let Some(cell) = cell_of(&shape, voxels[row]).filter(|_| is_live) else { return };
                let member = starts.partition_point(|&start| start <= row) - 1;
                for (result, volume) in result.chunks_mut(bytes).zip(member * channels..) {
                    result.copy_from_slice(element(volume * cells + cell));
                }
            })
        }
    }
}
