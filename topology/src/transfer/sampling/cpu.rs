use std::array;

use cuscratch_kernel::internal::NO_ROW;
use rayon::prelude::*;

use super::{Basis, Pull, Taps};
use crate::Grids;
use crate::grid::positions::Positions;

/// One of the voxels around a point.
struct Tap {
    row: Option<usize>,
    /// Along each axis: its weight, and that weight's first and second derivative.
    factors: [[f32; 3]; 3],
}

impl Tap {
    fn new(grids: &Grids, member: usize, point: [f64; 3], basis: Basis, tap: usize) -> Self {
        let (transform, width) = (&grids.transforms()[member], basis.width());
        let (position, steps) =
            (transform.to_index(point), [tap / width / width, tap / width % width, tap % width]);
        let (mut voxel, mut factors) = ([0.0; 3], [[0.0; 3]; 3]);
        for (axis, step) in steps.into_iter().enumerate() {
            let nudge = if basis == Basis::Linear { 0.0 } else { 0.5 };
            let (anchor, size) = ((position[axis] + nudge).floor(), transform.voxel_size()[axis]);
            let shift = step as f64 - 2.0 * nudge;
            let (apart, sign) =
                (position[axis] - anchor - shift, if step == 0 { -1.0 } else { 1.0 });
            let [weight, slope, bend] = match basis {
                Basis::Linear => [1.0 - apart.abs(), sign, 0.0],
                _ if step == 1 => [0.75 - apart * apart, -2.0 * apart, -2.0],
                _ => [(1.5 - apart.abs()).powi(2) / 2.0, sign * (1.5 - apart.abs()), 1.0],
            };
            (voxel[axis], factors[axis]) =
                (anchor + shift, [weight, slope / size, bend / size / size].map(|it| it as f32));
        }
        let fits = voxel.iter().all(|&c| f64::from(c as i32) == c);
        Self { row: grids.tree(member).find_row(voxel.map(|c| c as i32)).filter(|_| fits), factors }
    }

    /// Its weight, derived for each of two parts: not for part 0, and else along the axis `part - 1`.
    fn weight(&self, parts: [usize; 2]) -> f32 {
        (0..3)
            .map(|axis| self.factors[axis][parts.iter().filter(|&&part| part == axis + 1).count()])
            .product()
    }
}

pub(super) fn weigh(
    grids: &Grids,
    cloud: &Positions<'_>,
    Taps { rows, weights, options }: &mut Taps,
) {
    let (taps, parts) = (options.basis.taps(), options.parts());
    let results =
        rows.host_mut().par_chunks_mut(taps).zip(weights.host_mut().par_chunks_mut(taps * parts));
    cloud.par_points().zip(results).for_each(|((member, point), (rows, weights))| {
        for (i, row) in rows.iter_mut().enumerate() {
            let tap = Tap::new(grids, member, point, options.basis, i);
            *row = tap.row.map_or(NO_ROW, |row| row as u32);
            (0..parts).for_each(|part| weights[part * taps + i] = tap.weight([part, 0]));
        }
    });
}

pub(super) fn add_background(
    Taps { rows, weights, options }: &Taps,
    channels: usize,
    sampled: &mut [f32],
) {
    let (taps, parts) = (options.basis.taps(), options.parts());
    sampled.par_chunks_mut(channels).zip(weights.host().par_chunks(taps)).enumerate().for_each(
        |(at, (values, weights))| {
            let missing = weights
                .iter()
                .zip(&rows.host()[at / parts * taps..])
                .filter(|&(_, &row)| row == NO_ROW);
            let is_alone = missing.clone().count() == taps;
            let share = if is_alone {
                f32::from(at % parts == 0)
            } else {
                missing.map(|(weight, _)| weight).sum()
            };
            values.iter_mut().for_each(|value| *value += share * options.background);
        },
    );
}

pub(super) fn pull(pull: &Pull<'_>, cloud: &Positions<'_>, gradients: &mut [[f32; 3]]) {
    let (&Pull { grids, channels, options, .. }, features) = (pull, pull.features.host());
    cloud.par_points().zip(gradients).enumerate().for_each(
        |(place, ((member, point), gradient))| {
            for i in 0..options.basis.taps() {
                let tap = Tap::new(grids, member, point, options.basis, i);
                let Some(row) = tap.row else { continue };
                for part in 0..options.parts() {
                    let upstream = &pull.upstream.host()
                        [(place * options.parts() + part) * channels..][..channels];
                    // The weights add up to a constant, so taking the background from every value changes nothing.
                    let dot: f32 = upstream
                        .iter()
                        .zip(&features[row * channels..])
                        .map(|(a, b)| a * (b - options.background))
                        .sum();
                    *gradient =
                        array::from_fn(|axis| gradient[axis] + dot * tap.weight([part, axis + 1]));
                }
            }
        },
    );
}
