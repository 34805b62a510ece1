use cuscratch_alloc::{AnyContext, Result};

use super::Weights;
use crate::binding::for_each_voxel;
use crate::{AnyArray, Binding};

pub(super) fn stencil(
    cx: &AnyContext,
    binding: &Binding<'_>,
    values: &[f32],
    weights: &Weights,
    background: f32,
) -> Result<AnyArray<f32>> {
    let mut sums = cx.output().zeros(binding.blocks.rows().len())?;
    for_each_voxel(binding.grids, binding.blocks, sums.host_mut(), 1, |voxel, sum| {
        sum[0] =
            (0..).zip(weights.as_flattened().as_flattened()).fold(0.0, |sum, (tap, weight)| {
                let row = voxel.neighbor([tap / 9 - 1, tap / 3 % 3 - 1, tap % 3 - 1]);
                weight.mul_add(row.map_or(background, |row| values[row]), sum)
            });
    });
    Ok(sums)
}
