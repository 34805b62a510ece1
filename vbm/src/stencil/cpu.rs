//! Copies a leaf and its rim into a dense cube, and sums along z, eight voxels at a time.

use cuscratch_alloc::{AnyContext, Result};
use cuscratch_topology::IndexBox;
use cuscratch_topology::internal::tree::{LEAF_LOG2, Leaf, Mask, Tree};

use super::Weights;
use crate::binding::for_each_leaf;
use crate::{AnyArray, Binding};

/// A leaf, and one more voxel on each side.
type Halo = [[[f32; 10]; 10]; 10];
/// Those of a leaf's active voxels, in the order of their rows.
type Sums = [f32; 1 << (3 * LEAF_LOG2)];

pub(super) fn stencil(
    cx: &AnyContext,
    binding: &Binding<'_>,
    values: &[f32],
    weights: &Weights,
    background: f32,
) -> Result<AnyArray<f32>> {
    let mut sums = cx.output().zeros(binding.blocks.rows().len())?;
    for_each_leaf(
        binding.grids,
        binding.blocks,
        sums.host_mut(),
        1,
        |tree, index, skipped, run| {
            let (leaf, mut halo, mut sums) =
                (&tree.leaves[index], [[[background; 10]; 10]; 10], [0.0; _]);
            gather(&mut halo, tree, leaf, values);
            sum(&halo, &leaf.mask, weights, &mut sums);
            run.copy_from_slice(&sums[skipped..][..run.len()]);
        },
    );
    Ok(sums)
}

/// The y and the voxels of each column of a plane that has any.
#[inline(always)]
fn columns(mut plane: u64) -> impl Iterator<Item = (usize, u8)> {
    std::iter::from_fn(move || {
        let y = (plane != 0).then(|| plane.trailing_zeros() as usize / 8)?;
        let column = (plane >> (8 * y)) as u8;
        plane ^= u64::from(column) << (8 * y);
        Some((y, column))
    })
}

/// Puts in the values of the active voxels next to the leaf's own.
fn gather(halo: &mut Halo, tree: Tree<'_>, leaf: &Leaf, values: &[f32]) {
    let IndexBox { min, max } = leaf.bounds();
    let near = IndexBox::new(min.map(|c| c.saturating_sub(1)), max.map(|c| c.saturating_add(1)));
    for at in near.cells(LEAF_LOG2).iter() {
        let Some(source) = tree.find_leaf(at) else { continue };
        let [dx, dy, dz] = [0, 1, 2].map(|axis| 8 * (at[axis] - leaf.at()[axis]) as isize + 1);
        let (wanted, values) =
            (source.mask & Mask::within(near, at), &values[tree.first_row(source)..]);
        for (x, plane) in wanted.planes.into_iter().enumerate() {
            // Voxels that follow each other along z have rows that do.
            for (y, mut column) in columns(plane) {
                let first = 64 * x + 8 * y + column.trailing_zeros() as usize;
                let mut rank = source.rank_of(first).expect("it is active");
                let line = &mut halo[x.wrapping_add_signed(dx)][y.wrapping_add_signed(dy)];
                while column != 0 {
                    line[(column.trailing_zeros() as usize).wrapping_add_signed(dz)] = values[rank];
                    (column, rank) = (column & (column - 1), rank + 1);
                }
            }
        }
    }
}

/// Without the processor's own instruction, each fused multiply-add would be a call.
fn sum(halo: &Halo, mask: &Mask, weights: &Weights, sums: &mut Sums) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("fma") {
        #[target_feature(enable = "fma")]
        fn fused(halo: &Halo, mask: &Mask, weights: &Weights, sums: &mut Sums) {
            sum_columns(halo, mask, weights, sums);
        }
        // SAFETY: the processor has it.
        return unsafe { fused(halo, mask, weights, sums) };
    }
    sum_columns(halo, mask, weights, sums);
}

#[inline(always)]
fn sum_columns(halo: &Halo, mask: &Mask, weights: &Weights, sums: &mut Sums) {
    let mut rank = 0;
    for (x, plane) in mask.planes.into_iter().enumerate() {
        for (y, mut voxels) in columns(plane) {
            let mut column = [0.0; 8];
            for (tap, weight) in weights.as_flattened().as_flattened().iter().enumerate() {
                let line = &halo[x + tap / 9][y + tap / 3 % 3][tap % 3..][..8];
                for (sum, &value) in column.iter_mut().zip(line) {
                    *sum = weight.mul_add(value, *sum);
                }
            }
            while voxels != 0 {
                sums[rank] = column[voxels.trailing_zeros() as usize];
                (voxels, rank) = (voxels & (voxels - 1), rank + 1);
            }
        }
    }
}
