use rayon::prelude::*;

use super::Keying;
use crate::{Coord, Grids};

/// Changes a voxel so that its Morton code becomes its place on Hilbert's curve.
fn to_hilbert(mut voxel: [u32; 3], levels: u32) -> [u32; 3] {
    for level in (1..levels).rev() {
        let below = (1 << level) - 1;
        for axis in 0..3 {
            if voxel[axis] >> level & 1 == 1 {
                voxel[0] ^= below;
            } else {
                let differing = (voxel[0] ^ voxel[axis]) & below;
                voxel[0] ^= differing;
                voxel[axis] ^= differing;
            }
        }
    }
    voxel[1] ^= voxel[0];
    voxel[2] ^= voxel[1];
    let parities = [1, 2, 4, 8, 16].into_iter().fold(voxel[2] >> 1, |bits, by| bits ^ bits >> by);
    voxel.map(|c| c ^ parities)
}

/// The first sort starts from the rows as they lie.
pub(super) fn key_rows(
    grids: &Grids,
    voxels: &[Coord],
    keying: Keying,
    keys: &mut [u64],
    order: &mut [u32],
) {
    let Keying { windows, axes, first_level, levels, member_bits, .. } = keying;
    let shared_depth = if keying.depth > 0 { keying.depth } else { keying.deepest(grids) };
    let offsets = grids.host_offsets();
    keys.par_iter_mut().zip(order).enumerate().for_each(|(place, (key, row))| {
        if first_level == 0 {
            *row = place as u32;
        }
        if *row as usize >= offsets.total() {
            return *key = keying.last_key();
        }
        let member = offsets.as_slice().partition_point(|&at| at <= *row as usize) - 1;
        let bounds = grids.layout.members[member].census.bounds;
        let (first, own) = (keying.first_window(bounds), windows.of(voxels[*row as usize]));
        let mut window = axes.map(|axis| (own[axis as usize] - first[axis as usize]) as u32);
        if keying.is_hilbert == 1 {
            let is_shared = keying.is_shared == 1;
            let depth = if is_shared { shared_depth } else { keying.depth_around(bounds) };
            window = to_hilbert(window, depth);
        }
        let top = if member_bits > 0 { member as u64 } else { 0 };
        *key = (first_level..first_level + levels).rev().fold(top, |key, level| {
            window.iter().fold(key, |key, c| key << 1 | u64::from(c >> level & 1))
        });
    });
}

pub(super) fn widen(order: &[u32], widened: &mut [i64]) {
    widened.iter_mut().zip(order).for_each(|(wide, &row)| *wide = row.into());
}
