//! The twin of `dilate.cu`.

use std::array;

use crate::engine::Input;
use crate::engine::cpu::Cpu;
use crate::tree::Mask;
use crate::{Coord, IndexBox, Neighbors};

const LAST_COLUMN: u64 = Mask::FIRST_COLUMN << 7;

fn spread_along_z([before, plane, after]: [u64; 3]) -> u64 {
    let within = (plane << 1 & !Mask::FIRST_COLUMN) | (plane >> 1 & !LAST_COLUMN);
    plane | within | (before & LAST_COLUMN) >> 7 | (after & Mask::FIRST_COLUMN) << 7
}

fn spread_along_y([before, plane, after]: [u64; 3]) -> u64 {
    plane | plane << 8 | plane >> 8 | before >> 56 | after << 56
}

/// What the 3 x 3 planes, indexed by y and z, reach in the middle one along at most `steps` axes.
fn spread(planes: [[u64; 3]; 3], steps: u32) -> u64 {
    match steps {
        0 => planes[1][1],
        1 => spread_along_z(planes[1]) | spread_along_y(planes.map(|row| row[1])),
        _ => spread_along_y(planes.map(spread_along_z)),
    }
}

pub(super) fn gather(
    input: &Input<'_, Cpu>,
    member: usize,
    at: Coord,
    neighbors: Neighbors,
) -> Mask {
    // The planes of three leaves along x.
    let mut planes = [[[0; 3]; 3]; 24];
    let around = IndexBox::new(at.map(|c| c - 1), at.map(|c| c + 1));
    input.for_each_leaf_in(member, around, |found, leaf| {
        let [dx, dy, dz] = array::from_fn(|axis| (found[axis] - around.min[axis]) as usize);
        (0..8).for_each(|x| planes[8 * dx + x][dy][dz] = leaf.mask.planes[x]);
    });
    let steps = neighbors.steps();
    let beside = |x: usize| spread(planes[x], steps - 1);
    Mask {
        planes: array::from_fn(|x| spread(planes[8 + x], steps) | beside(7 + x) | beside(9 + x)),
    }
}
