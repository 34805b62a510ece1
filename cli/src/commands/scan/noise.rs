//! Where points lie closer together than their noise is wide, their nearest show no surface. The means of cells do.

use anyhow::Result;
use cuscratch::bvh::{Facing, KnnOptions, NormalOptions};
use cuscratch::prelude::*;

use super::Merged;
use crate::runner::CliContext;

/// A cloud is noisy if its median variation is greater.
const NOISY: f32 = 0.05;
/// Wider cells than so many spacings would smooth away what is no noise, such as foliage.
const MOST_SPACINGS: f64 = 16.0;
const FEW: usize = 7;
const LEAST_POINTS: usize = 200;

/// The side of the least cells whose means are not noisy. It is 0 if the points need none, or none will do.
pub(super) fn cell_against(cx: &CliContext, positions: &[[f64; 3]]) -> Result<f64> {
    let (mut side, mut widest, mut means) = (0.0, f64::MAX, positions.to_vec());
    while means.len() >= LEAST_POINTS && side <= widest {
        let tree = bvh::build(cx, &cx.upload(&means)?)?;
        let median = |k| -> Result<f32> {
            let mut variation = bvh::normals(
                cx,
                &tree,
                NormalOptions::default().with_k(k).with_facing(Facing::Either),
            )?
            .variation
            .to_vec()?;
            Ok(*variation.select_nth_unstable_by(means.len() / 2, f32::total_cmp).1)
        };
        // A clean, thin wall has its other side among the usual neighbours, but not among a few.
        if median(NormalOptions::default().k)? <= NOISY
            || (side == 0.0 && median(FEW)? <= NOISY / 5.0)
        {
            return Ok(side);
        }
        if side == 0.0 {
            let mut squares =
                bvh::knn_of_points(cx, &tree, 1, KnnOptions::default().with_exclude_self())?
                    .squared_distances
                    .to_vec()?;
            side = 2.0 * squares.select_nth_unstable_by(means.len() / 2, f64::total_cmp).1.sqrt();
            widest = MOST_SPACINGS * side;
        }
        side *= 1.5;
        means = Merged::new(positions, &Offsets::uniform(1, positions.len())?, &[side])?
            .means(positions);
    }
    Ok(0.0)
}
