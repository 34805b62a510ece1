use rayon::prelude::*;

use super::{Blend, NO_ROW};
use crate::primitives::ahead::fetch_ahead;

/// A blend's arrays, as slices.
struct Terms<'a> {
    rows: &'a [u32],
    weights: Option<&'a [f32]>,
    k: usize,
    parts: usize,
}

impl<'a> Terms<'a> {
    fn new(&Blend { rows, weights, k, parts, .. }: &Blend<'a>) -> Self {
        Self { rows: rows.host(), weights: weights.map(|weights| weights.host()), k, parts }
    }

    /// Of one row of the result: each term's place in `rows`, its row and its weight.
    fn of(&self, result_row: usize) -> impl Iterator<Item = (usize, u32, f32)> {
        let first = result_row / self.parts * self.k;
        self.rows[first..][..self.k].iter().enumerate().map(move |(j, &row)| {
            (first + j, row, self.weights.map_or(1.0, |weights| weights[result_row * self.k + j]))
        })
    }
}

fn add_scaled(sums: &mut [f32], weight: f32, values: &[f32]) {
    sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += weight * value);
}

pub(super) fn apply(blend: &Blend<'_>, features: &[f32], result: &mut [f32]) {
    let (terms, channels) = (Terms::new(blend), blend.channels);
    result.par_chunks_mut(channels).enumerate().for_each(|(result_row, sums)| {
        sums.fill(-0.0);
        for (place, row, weight) in terms.of(result_row) {
            fetch_ahead(terms.rows, place, features, |row| row * channels);
            if row != NO_ROW {
                add_scaled(sums, weight, &features[row as usize * channels..]);
            }
        }
    });
}

pub(super) fn add_transposed(blend: &Blend<'_>, upstream: &[f32], features: &mut [f32]) {
    let (terms, channels) = (Terms::new(blend), blend.channels);
    for (result_row, gradients) in upstream.chunks(channels).enumerate() {
        for (place, row, weight) in terms.of(result_row) {
            fetch_ahead(terms.rows, place, features, |row| row * channels);
            if row != NO_ROW {
                add_scaled(&mut features[row as usize * channels..], weight, gradients);
            }
        }
    }
}
