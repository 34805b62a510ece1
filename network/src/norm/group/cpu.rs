//! Member by member, with batch norm's passes over the rows.

use std::iter::repeat_n;

use cuscratch_alloc::{AnyContext, Result};

use super::Task;
use crate::norm::cpu::{self, Retraced};
use crate::norm::{Gradients, Saved};
use crate::real::Real;

impl Task<'_> {
    fn for_each_channel<T: Copy>(&self, of_groups: impl IntoIterator<Item = T>) -> Vec<T> {
        of_groups.into_iter().flat_map(|value| repeat_n(value, self.group_channels())).collect()
    }

    /// For each group, the means of a pass's two terms, each times `factor(channel)`.
    fn means(&self, totals: &[f64], factor: impl Fn(usize) -> f64) -> Vec<[f64; 2]> {
        let (width, rows) = (self.group_channels(), totals[2 * self.norm.channels]);
        let mean = |group: usize, term: usize| {
            let terms =
                (group * width..(group + 1) * width).map(|at| factor(at) * totals[2 * at + term]);
            terms.sum::<f64>() / (rows * width as f64)
        };
        (0..self.groups).map(|group| [mean(group, 0), mean(group, 1)]).collect()
    }
}

pub(super) fn normalize(
    cx: &AnyContext,
    task: Task<'_>,
    values: &[u8],
    moments: &mut [[f64; 2]],
    result: &mut [u8],
) -> Result<()> {
    let norm = task.norm;
    let members = task.offsets.on_host().ranges().zip(moments.chunks_mut(task.groups));
    for (rows, moments) in members.filter(|(rows, _)| !rows.is_empty()) {
        let origin = |group| {
            norm.value.read(values, rows.start * norm.channels + group * task.group_channels())
        };
        let origins = task.for_each_channel((0..task.groups).map(origin));
        let totals = cpu::sum_from(cx, norm, values, rows.clone(), &origins)?;
        for (group, [gap, square]) in task.means(totals.host(), |_| 1.0).into_iter().enumerate() {
            moments[group] =
                [origin(group) + gap, ((square - gap * gap).relu() + norm.epsilon).sqrt().recip()];
        }
        let moments = task.for_each_channel(moments.iter().copied());
        cpu::normalize(norm, values, &moments, rows, result);
    }
    Ok(())
}

pub(super) fn find_gradients(
    cx: &AnyContext,
    task: Task<'_>,
    saved: Saved<'_>,
    found: &mut Gradients,
) -> Result<()> {
    let (norm, mut of_all) = (task.norm, vec![0.0; task.norm.totals_len()]);
    let members = task.offsets.on_host().ranges().zip(saved.moments.host().chunks(task.groups));
    for (rows, moments) in members.filter(|(rows, _)| !rows.is_empty()) {
        let moments = task.for_each_channel(moments.iter().copied());
        let totals = cpu::sum_gradients(cx, norm, saved, &moments, rows.clone())?;
        of_all.iter_mut().zip(totals.host()).for_each(|(sum, total)| *sum += total);
        let means = task.for_each_channel(task.means(totals.host(), |at| norm.affine_of(at)[0]));
        let retraced = |at: usize| Retraced {
            before: norm.affine_of(at)[0],
            means: means[at],
            after: moments[at][1],
        };
        cpu::spread(norm, saved, &moments, retraced, rows, found);
    }
    cpu::store_parameters(norm, &of_all, found);
    Ok(())
}
