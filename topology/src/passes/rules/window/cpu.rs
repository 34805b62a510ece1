//! The twin of `window.cu`.

use std::array;

use crate::engine::cpu::Cpu;
use crate::engine::{Axis, Input, Reach};
use crate::tree::{LEAF_LOG2, Mask, byte_range};
use crate::{Coord, IndexBox};

/// The boolean product of two 8 x 8 matrices, each with a byte for a row.
fn product(left: u64, right: u64) -> u64 {
    (0..8).fold(0, |sum, k| sum | ((left >> k & Mask::FIRST_COLUMN) * (right >> (8 * k) & 0xff)))
}

/// Row `i` holds the voxels of leaf `to` that voxel `i` of leaf `from` touches.
fn relation(axis: Axis, from: i32, to: i32) -> u64 {
    let (from, to) = (i64::from(from) << LEAF_LOG2, i64::from(to) << LEAF_LOG2);
    u64::from_le_bytes(array::from_fn(|i| {
        let (first, last) = axis.image(from + i as i64, from + i as i64);
        let voxels = byte_range(first - to, last - to);
        if axis.spacing == 1 {
            return voxels;
        }
        let is_tap = |j: &i64| {
            let gap = i128::from(axis.divisor) * i128::from(to + j)
                - i128::from(axis.factor) * i128::from(from + i as i64);
            (gap - i128::from(axis.low)) % i128::from(axis.spacing) == 0
        };
        voxels & (0..8).filter(is_tap).map(|j| 1 << j).sum::<u8>()
    }))
}

pub(super) fn gather(input: &Input<'_, Cpu>, member: usize, at: Coord, reach: Reach) -> Mask {
    let mut mask = Mask::default();
    let (sources, _) = reach.inverse().image(IndexBox::cell(at, LEAF_LOG2));
    if sources.is_empty() {
        return mask;
    }
    input.for_each_leaf_in(member, sources.cells(LEAF_LOG2), |from, leaf| {
        let xs = relation(reach.axes[0], from[0], at[0]).to_le_bytes();
        let ys = relation(reach.axes[1].inverse(), at[1], from[1]);
        let zs = relation(reach.axes[2], from[2], at[2]);
        for (plane, xs) in leaf.mask.planes.into_iter().zip(xs).filter(|&(p, xs)| p != 0 && xs != 0)
        {
            let moved = product(ys, product(plane, zs));
            (0..8).filter(|x| xs >> x & 1 == 1).for_each(|x| mask.planes[x] |= moved);
        }
    });
    mask
}
