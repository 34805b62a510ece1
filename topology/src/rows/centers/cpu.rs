use bytemuck::Pod;

use crate::AnyGrids;
use crate::tree::{LEAF_LOG2, child_at, set_bits};

pub(super) fn place<T: Pod + Send>(grids: &AnyGrids, centers: &mut [u8], round: fn(f64) -> T) {
    grids.for_each_leaf(
        bytemuck::cast_slice_mut(centers),
        1,
        |member, leaf, centers: &mut [[T; 3]]| {
            for (center, offset) in centers.iter_mut().zip(set_bits(&leaf.mask.planes)) {
                let voxel = child_at(leaf.at(), offset, LEAF_LOG2);
                *center = grids.transforms()[member].to_world(voxel).map(round);
            }
        },
    );
}
