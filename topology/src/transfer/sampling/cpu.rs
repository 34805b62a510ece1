//! The twin of `sampling.cu`.

use std::array;

use cuscratch_kernel::internal::{Blend, NO_ROW};
use rayon::prelude::*;

use super::{Backward, Basis, FRACTIONS, SampleOptions, Taps};
use crate::AnyGrids;
use crate::grid::positions::Positions;
use crate::tree::{LEAF_LOG2, slot_of};

const MOST_TAPS: usize = 27;

/// The voxels around one point, `WIDTH` along each axis.
struct Footprint<const WIDTH: usize> {
    rows: [u32; MOST_TAPS],
    /// For each axis and step: the weight, and its first and second derivative.
    factors: [[[f64; 3]; WIDTH]; 3],
    /// One over the sum of the weights that count, and that sum's derivatives by two parts.
    inverse_total: f64,
    totals: [[f64; 4]; 4],
}

impl<const WIDTH: usize> Footprint<WIDTH> {
    const TAPS: usize = WIDTH.pow(3);

    /// Its weights can be derived by the first `parts[0]` parts, and again by the first `parts[1]`.
    fn new(
        grids: &AnyGrids,
        (member, point): (usize, [f64; 3]),
        options: SampleOptions,
        parts: [usize; 2],
    ) -> Self {
        let transform = &grids.transforms()[member];
        let position = transform.to_index(point).map(|at| at - (WIDTH - 2) as f64 / 2.0);
        let first = position.map(f64::floor);
        let factors = array::from_fn(|axis| {
            let fraction =
                ((position[axis] - first[axis]) * FRACTIONS).round_ties_even() / FRACTIONS;
            array::from_fn(|step| {
                Self::factors(fraction, step, transform.voxel_size()[axis].recip())
            })
        });
        let rows = Self::find_rows(grids, member, first);
        let mut around = Self { rows, factors, inverse_total: 1.0, totals: [[0.0; 4]; 4] };
        if options.background.is_none() {
            for tap in (0..Self::TAPS).filter(|&tap| rows[tap] != NO_ROW) {
                for a in 0..parts[0] {
                    (0..parts[1])
                        .for_each(|b| around.totals[a][b] += around.plain_weight(tap, a, b));
                }
            }
            let total = around.totals[0][0];
            around.inverse_total = if total > 0.0 { total.recip() } else { 0.0 };
        }
        around
    }

    fn steps(tap: usize) -> [usize; 3] {
        [tap / WIDTH / WIDTH, tap / WIDTH % WIDTH, tap % WIDTH]
    }

    fn find_rows(grids: &AnyGrids, member: usize, first: [f64; 3]) -> [u32; MOST_TAPS] {
        let (tree, mut rows, mut last) = (grids.tree(member), [NO_ROW; MOST_TAPS], None);
        for (tap, row) in rows[..Self::TAPS].iter_mut().enumerate() {
            let at: [f64; 3] = array::from_fn(|i| first[i] + Self::steps(tap)[i] as f64);
            let voxel = at.map(|c| c as i32);
            if voxel.map(f64::from) != at {
                continue;
            }
            let place = voxel.map(|c| c >> LEAF_LOG2);
            last.take_if(|(known, _)| *known != place);
            if let (_, Some(leaf)) = *last.get_or_insert_with(|| (place, tree.find_leaf(place)))
                && let Some(rank) = leaf.rank_of(slot_of(voxel, LEAF_LOG2))
            {
                *row = (tree.first_row(leaf) + rank) as u32;
            }
        }
        rows
    }

    fn factors(fraction: f64, step: usize, per_size: f64) -> [f64; 3] {
        let (nearness, sign) = if step == 0 { (1.0 - fraction, -1.0) } else { (fraction, 1.0) };
        let [weight, slope, bend] = match (WIDTH, step) {
            (2, _) => [nearness, sign, 0.0],
            (_, 1) => [0.75 - (fraction - 0.5).powi(2), 1.0 - 2.0 * fraction, -2.0],
            _ => [nearness * nearness / 2.0, sign * nearness, 1.0],
        };
        [weight, slope * per_size, bend * per_size * per_size]
    }

    /// A tap's weight before it is normalized, derived by two parts.
    fn plain_weight(&self, tap: usize, a: usize, b: usize) -> f64 {
        let along = |axis: usize| {
            let order = usize::from(a == axis + 1) + usize::from(b == axis + 1);
            self.factors[axis][Self::steps(tap)[axis]][order]
        };
        along(0) * along(1) * along(2)
    }

    /// By the quotient rule.
    fn weight(&self, tap: usize, part: usize) -> f64 {
        let value = self.plain_weight(tap, 0, 0) * self.inverse_total;
        match part {
            0 => value,
            _ => {
                (self.plain_weight(tap, 0, part) - value * self.totals[0][part])
                    * self.inverse_total
            }
        }
    }

    /// The derivative of [`Self::weight`] along an axis.
    fn slope(&self, tap: usize, part: usize, axis: usize) -> f64 {
        let (by, totals) = (axis + 1, &self.totals);
        if part == 0 {
            return self.weight(tap, by);
        }
        let taken_back = self.weight(tap, part) * totals[0][by]
            + self.weight(tap, by) * totals[0][part]
            + self.weight(tap, 0) * totals[part][by];
        (self.plain_weight(tap, part, by) - taken_back) * self.inverse_total
    }
}

pub(super) fn weigh(grids: &AnyGrids, cloud: &Positions<'_>, taps: &mut Taps) {
    fn run<const WIDTH: usize>(
        grids: &AnyGrids,
        cloud: &Positions<'_>,
        Taps { rows, weights, options }: &mut Taps,
    ) {
        let (taps, parts) = (Footprint::<WIDTH>::TAPS, options.parts());
        let weights = weights.host_mut().par_chunks_mut(taps * parts);
        let results = rows.host_mut().par_chunks_mut(taps).zip(weights);
        cloud.par_points().zip(results).for_each(|(point, (rows, weights))| {
            let around = Footprint::<WIDTH>::new(grids, point, *options, [1, parts]);
            rows.copy_from_slice(&around.rows[..taps]);
            for (at, weight) in weights.iter_mut().enumerate() {
                *weight = around.weight(at % taps, at / taps) as f32;
            }
        });
    }
    match taps.options.basis {
        Basis::Linear => run::<2>(grids, cloud, taps),
        Basis::Quadratic => run::<3>(grids, cloud, taps),
    }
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
            values.iter_mut().for_each(|value| *value += share * options.fill());
        },
    );
}

pub(super) fn backward(pass: &Backward<'_>, cloud: &Positions<'_>, gradients: &mut [[f32; 3]]) {
    fn run<const WIDTH: usize>(
        pass: &Backward<'_>,
        cloud: &Positions<'_>,
        gradients: &mut [[f32; 3]],
    ) {
        let (&Backward { grids, channels, options, .. }, features) = (pass, pass.features.host());
        let (upstream, parts) = (pass.upstream.host(), options.parts());
        cloud.par_points().zip(gradients).enumerate().for_each(|(place, (point, gradient))| {
            let around = Footprint::<WIDTH>::new(grids, point, options, [parts, 4]);
            let mut sums = [0.0; 3];
            for part in 0..parts {
                let given = &upstream[(place * parts + part) * channels..][..channels];
                // The weights add up to a constant, so taking the background from every value
                // changes nothing.
                let total: f64 = given.iter().copied().map(f64::from).sum();
                let of_background = total * f64::from(options.fill());
                for (tap, &row) in around.rows.iter().enumerate().filter(|(_, row)| **row != NO_ROW)
                {
                    let dot = Blend::dot_rows(given, &features[row as usize * channels..])
                        - of_background;
                    sums = array::from_fn(|axis| sums[axis] + dot * around.slope(tap, part, axis));
                }
            }
            *gradient = sums.map(|sum| sum as f32);
        });
    }
    match pass.options.basis {
        Basis::Linear => run::<2>(pass, cloud, gradients),
        Basis::Quadratic => run::<3>(pass, cloud, gradients),
    }
}
