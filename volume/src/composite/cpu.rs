//! The twin of `composite.cu`. Its results start as zeros.

use std::ops::Range;

use cuscratch_alloc::Fenced;
use cuscratch_kernel::internal::Parts;
use rayon::prelude::*;

use super::{Pulls, Sums, Task};

struct Sample {
    at: usize,
    alpha: f32,
    /// `1 - alpha`, with all its digits.
    rest: f32,
    /// The share of the light that reaches it.
    reached: f32,
}

impl Task<'_> {
    /// Each ray's samples. They never overlap, whatever the offsets are.
    fn lists(&self) -> Vec<Range<usize>> {
        let list = |end: &mut usize, &next: &i64| {
            let start = *end;
            *end = (next as usize).clamp(start, self.t.len());
            Some(start..*end)
        };
        self.offsets.host()[1..].iter().scan(0, list).collect()
    }

    /// Up to the early stop.
    fn samples(&self, list: Range<usize>) -> impl Iterator<Item = Sample> {
        list.scan(1.0, |light, at| {
            let (value, reached) = (self.values.host()[at], *light);
            let [alpha, rest] = match self.lengths.as_ref().map(|lengths| lengths.host()[at]) {
                None => [value, 1.0 - value],
                Some(0.0) => [0.0, 1.0],
                Some(length) => [-(-value * length).exp_m1(), (-value * length).exp()],
            };
            *light *= rest;
            let is_stopped = self.options.early_stop > 0.0 && reached < self.options.early_stop;
            (!is_stopped).then_some(Sample { at, alpha, rest, reached })
        })
    }

    fn row(&self, at: usize) -> Range<usize> {
        at * self.channels..(at + 1) * self.channels
    }
}

pub(super) fn forward(task: &Task<'_>, sums: &mut Sums) {
    let (features, weights) =
        (Parts::new(sums.features.host_mut()), Parts::new(sums.weights.host_mut()));
    let rays = (task.lists(), sums.depth.host_mut(), sums.opacity.host_mut()).into_par_iter();
    rays.enumerate().for_each(|(ray, (list, depth, opacity))| {
        // SAFETY: each ray has one turn, and samples of its own.
        let own = unsafe { features.take(task.row(ray)) };
        for Sample { at, alpha, reached, .. } in task.samples(list) {
            let weight = alpha * reached;
            own.iter_mut()
                .zip(&task.features.host()[task.row(at)])
                .for_each(|(sum, value)| *sum += weight * value);
            *depth += weight * task.t.host()[at];
            *opacity += weight;
            if task.options.weights {
                // SAFETY: as above.
                unsafe { weights.take(at..at + 1)[0] = weight };
            }
        }
    });
}

pub(super) fn backward(
    task: &Task<'_>,
    pulls: &Pulls<'_>,
    for_values: &mut [f32],
    for_features: &mut [f32],
) {
    let (for_values, for_features) = (Parts::new(for_values), Parts::new(for_features));
    let pull =
        |of: &Option<Fenced<'_, f32>>, at: usize| of.as_ref().map_or(0.0, |all| all.host()[at]);
    task.lists().into_par_iter().enumerate().for_each_init(Vec::new, |samples, (ray, list)| {
        samples.extend(task.samples(list));
        let own = pulls.features.as_ref().map_or(&[][..], |all| &all.host()[task.row(ray)]);
        // What the samples behind one are worth, if all the light reaches them.
        let mut behind = 0.0;
        while let Some(Sample { at, alpha, rest, reached }) = samples.pop() {
            let of_features: f32 = own
                .iter()
                .zip(&task.features.host()[task.row(at)])
                .map(|(pull, value)| pull * value)
                .sum();
            let worth = of_features
                + pull(&pulls.depth, ray) * task.t.host()[at]
                + pull(&pulls.opacity, ray)
                + pull(&pulls.weights, at);
            let slope = task.lengths.as_ref().map_or(1.0, |lengths| rest * lengths.host()[at]);
            // SAFETY: each ray has one turn, and samples of its own.
            unsafe {
                for_values.take(at..at + 1)[0] = reached * (worth - behind) * slope;
                for_features
                    .take(task.row(at))
                    .iter_mut()
                    .zip(own)
                    .for_each(|(gradient, pull)| *gradient = alpha * reached * pull);
            }
            behind = alpha * worth + rest * behind;
        }
    });
}
