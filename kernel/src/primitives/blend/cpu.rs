use rayon::prelude::*;

use super::{Blend, NO_ROW};

/// The weight of each term of one row of the result, and where its features start.
fn terms(blend: &Blend<'_>, result_row: usize) -> impl Iterator<Item = (f32, usize)> {
    let rows = &blend.rows.host()[result_row / blend.parts * blend.k..][..blend.k];
    rows.iter().enumerate().filter(|(_, row)| **row != NO_ROW).map(move |(j, &row)| {
        let weight = blend.weights.map_or(1.0, |weights| weights.host()[result_row * blend.k + j]);
        (weight, row as usize * blend.channels)
    })
}

pub(super) fn apply(blend: &Blend<'_>, features: &[f32], result: &mut [f32]) {
    result.par_chunks_mut(blend.channels).enumerate().for_each(|(row, sums)| {
        sums.fill(-0.0);
        for (weight, first) in terms(blend, row) {
            sums.iter_mut()
                .zip(&features[first..])
                .for_each(|(sum, feature)| *sum += weight * feature);
        }
    });
}

pub(super) fn add_transposed(blend: &Blend<'_>, upstream: &[f32], features: &mut [f32]) {
    for (row, gradients) in upstream.chunks(blend.channels).enumerate() {
        for (weight, first) in terms(blend, row) {
            features[first..]
                .iter_mut()
                .zip(gradients)
                .for_each(|(sum, gradient)| *sum += weight * gradient);
        }
    }
}
