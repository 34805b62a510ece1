use rayon::prelude::*;

use super::HIT;

pub(super) fn weights(squared_distances: &[f32], k: usize, weights: &mut [f32]) {
    weights.par_chunks_mut(k).zip(squared_distances.par_chunks(k)).for_each(
        |(weights, distances)| {
            let hit = distances.iter().any(|&s| s <= HIT as f32);
            // A distance that has overflowed still gets a weight.
            let weight = |&s: &f32| {
                if hit {
                    f64::from(s <= HIT as f32)
                } else {
                    1.0 / (f64::from(s.min(f32::MAX)) + HIT)
                }
            };
            let sum: f64 = distances.iter().map(weight).sum();
            weights
                .iter_mut()
                .zip(distances)
                .for_each(|(share, s)| *share = (weight(s) / sum) as f32);
        },
    );
}
