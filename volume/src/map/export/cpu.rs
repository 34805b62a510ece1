//! The twin of `export.cu`.

use std::array::from_fn;

use cuscratch_alloc::AnyBuffer;
use cuscratch_topology::Grids;
use cuscratch_topology::internal::tree::{Leaf, set_bits};
use rayon::prelude::*;

use crate::Coord;
use crate::map::Fused;
use crate::map::store::{DISTANCES, FEATURES, LEAF_VOXELS, Store, WEIGHTS, key_of};

pub(super) fn changed_keys(store: &Store, version: u64) -> Vec<u64> {
    store
        .table
        .host()
        .par_iter()
        .filter(|entry| entry.changed > version)
        .map(|entry| entry.key)
        .collect()
}

fn values_of<'a>(
    store: &'a Store,
    homes: &[Coord],
    member: usize,
    leaf: &Leaf,
) -> Option<&'a [f32]> {
    store.values_of(key_of(member, from_fn(|axis| leaf.at()[axis] - homes[member][axis])))
}

/// The masks start as zeros.
pub(super) fn find_seen(store: &Store, homes: &[Coord], grids: &Grids, masks: &mut [[u64; 8]]) {
    let leaves = (0..grids.len())
        .flat_map(|member| grids.tree(member).leaves.iter().map(move |leaf| (member, leaf)));
    Vec::from_iter(leaves).into_par_iter().zip(masks).for_each(|((member, leaf), mask)| {
        let weights = values_of(store, homes, member, leaf)
            .map_or(&[][..], |values| &values[WEIGHTS * LEAF_VOXELS..][..LEAF_VOXELS]);
        for (word, weights) in mask.iter_mut().zip(weights.chunks(64)) {
            *word = weights.iter().rfold(0, |word, &weight| word << 1 | u64::from(weight > 0.0));
        }
    });
}

pub(super) fn gather(store: &Store, homes: &[Coord], fused: &mut Fused<AnyBuffer>) {
    let Fused { grids, distances, weights, features } = fused;
    let channels = store.leaf_len() / LEAF_VOXELS - FEATURES;
    for (rows, first, width) in
        [(weights, WEIGHTS, 1), (distances, DISTANCES, 1), (features, FEATURES, channels)]
    {
        grids.for_each_leaf(rows.host_mut(), width, |member, leaf, rows| {
            let planes = &values_of(store, homes, member, leaf).expect("only seen leaves are left")
                [first * LEAF_VOXELS..];
            for (row, offset) in rows.chunks_mut(width.max(1)).zip(set_bits(&leaf.mask.planes)) {
                row.iter_mut()
                    .zip(planes[offset..].iter().step_by(LEAF_VOXELS))
                    .for_each(|(to, from)| *to = *from);
            }
        });
    }
}
