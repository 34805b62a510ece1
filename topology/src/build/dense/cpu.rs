use std::array;

use crate::tree::{LEAF_LOG2, Mask, byte_range};
use crate::{Coord, IndexBox};

pub(super) fn gather(voxels: IndexBox, at: Coord) -> Mask {
    let [xs, ys, zs] = array::from_fn(|axis| {
        let origin = i64::from(at[axis]) << LEAF_LOG2;
        byte_range(i64::from(voxels.min[axis]) - origin, i64::from(voxels.max[axis]) - origin)
    });
    let plane = u64::from_le_bytes(array::from_fn(|y| zs * (ys >> y & 1)));
    Mask { planes: array::from_fn(|x| plane * u64::from(xs >> x & 1)) }
}
