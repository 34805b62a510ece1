use std::array;

use cuscratch_kernel::internal::NO_ROW;
use rayon::prelude::*;

use super::{CORNERS, Pull};
use crate::Grids;
use crate::grid::positions::Positions;

/// A corner's row, and its weight along each axis.
fn corner(
    grids: &Grids,
    member: usize,
    point: [f64; 3],
    corner: usize,
) -> Option<(usize, [f32; 3])> {
    let position = grids.transforms()[member].to_index(point);
    let voxel: [f64; 3] = array::from_fn(|i| position[i].floor() + f64::from(is_high(corner, i)));
    if voxel.iter().any(|&c| f64::from(c as i32) != c) {
        return None;
    }
    let row = grids.tree(member).find_row(voxel.map(|c| c as i32))?;
    Some((row, array::from_fn(|i| (1.0 - (position[i] - voxel[i]).abs()) as f32)))
}

fn is_high(corner: usize, axis: usize) -> bool {
    corner >> (2 - axis) & 1 == 1
}

pub(super) fn weigh(grids: &Grids, cloud: &Positions<'_>, rows: &mut [u32], weights: &mut [f32]) {
    let results = rows.par_chunks_mut(CORNERS).zip(weights.par_chunks_mut(CORNERS));
    cloud.par_points().zip(results).for_each(|((member, point), (rows, weights))| {
        for i in 0..CORNERS {
            (rows[i], weights[i]) = corner(grids, member, point, i)
                .map_or((NO_ROW, 0.0), |(row, [x, y, z])| (row as u32, x * y * z));
        }
    });
}

pub(super) fn pull(pull: &Pull<'_>, cloud: &Positions<'_>, gradients: &mut [[f32; 3]]) {
    let (grids, channels, features, upstream) =
        (pull.grids, pull.channels, pull.features.host(), pull.upstream.host());
    cloud.par_points().zip(gradients).enumerate().for_each(
        |(place, ((member, point), gradient))| {
            let (size, upstream) = (
                grids.transforms()[member].voxel_size(),
                &upstream[place * channels..][..channels],
            );
            for i in 0..CORNERS {
                let Some((row, weights)) = corner(grids, member, point, i) else { continue };
                let dot: f32 =
                    upstream.iter().zip(&features[row * channels..]).map(|(a, b)| a * b).sum();
                for axis in 0..3 {
                    let slope = if is_high(i, axis) { 1.0 } else { -1.0 } / size[axis] as f32;
                    gradient[axis] +=
                        dot * slope * weights[(axis + 1) % 3] * weights[(axis + 2) % 3];
                }
            }
        },
    );
}
