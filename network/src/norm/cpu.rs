//! Batch norm on the host. Its parts do not depend on the number of threads, so neither does the
//! result.

use std::slice;

use cuscratch_alloc::{AnyContext, Result};
use rayon::prelude::*;

use super::checked::{Averages, Checked};
use super::{Gradients, Origin, Saved, share};
use crate::AnyArray;
use crate::real::{Real, in_sum_type};

const PARTS: usize = 32;
/// A task is worth its buffers for so many rows.
const LEAST_ROWS: usize = 256;

/// What a norm does to one channel.
#[derive(Clone, Copy)]
pub(crate) struct Channel<R> {
    mean: R,
    /// What rounding took from the mean. It counts where the deviation is far smaller than that.
    rest: R,
    inverse_deviation: R,
    scale: R,
    bias: R,
}

impl Checked<'_> {
    fn channel<R: Real>(&self, at: usize, [mean, inverse_deviation]: [f64; 2]) -> Channel<R> {
        let read = |pair: &[_; 2]| pair.each_ref().map(|of| self.parameter(of, at));
        let [weight, bias] = self.affine.as_ref().map_or([1.0, 0.0], read);
        let rest = R::of(mean - R::of(mean).into());
        let [mean, scale, inverse_deviation, bias] =
            [mean, weight * inverse_deviation, inverse_deviation, bias].map(R::of);
        Channel { mean, rest, inverse_deviation, scale, bias }
    }

    fn parameter(&self, array: &cuscratch_alloc::Fenced<'_, u8>, at: usize) -> f64 {
        self.weight.read(array.host(), at)
    }

    fn channels_of<R: Real>(&self, moments: &[[f64; 2]]) -> Vec<Channel<R>> {
        moments.iter().enumerate().map(|(at, &moments)| self.channel(at, moments)).collect()
    }

    /// For a norm whose statistics are given.
    pub(crate) fn given_channels<R: Real>(&self) -> Vec<Channel<R>> {
        let mut moments = vec![[0.0; 2]; self.channels];
        settle(self, None, None, &mut moments);
        self.channels_of(&moments)
    }

    fn load<R: Real>(&self, array: &[u8], row: usize, values: &mut [R]) {
        R::widen(self.value, &array[row * self.row_bytes()..][..self.row_bytes()], values);
    }

    /// Normalizes the values of `row` in place. `spare` is as long.
    pub(crate) fn apply_to_row<R: Real>(
        &self,
        channels: &[Channel<R>],
        row: usize,
        values: &mut [R],
        spare: &mut [R],
    ) {
        match &self.residual {
            Some(residual) => self.load(residual.host(), row, spare),
            None => spare.fill(R::zeroed()),
        }
        for ((value, &residual), channel) in values.iter_mut().zip(&*spare).zip(channels) {
            *value = (*value - channel.mean - channel.rest) * channel.scale;
            *value += channel.bias;
            *value += residual;
            if self.has_relu {
                *value = value.relu();
            }
        }
    }

    /// Fills the first of `rows` with the normalized values of `row`, before any weight, and the
    /// second with the gradient that gets past the ReLU.
    fn retrace<R: Real>(
        &self,
        channels: &[Channel<R>],
        saved: [&[u8]; 2],
        row: usize,
        [values, gradients, results]: &mut [Vec<R>; 3],
    ) {
        self.load(saved[0], row, values);
        results.copy_from_slice(values);
        self.apply_to_row(channels, row, results, gradients);
        self.load(saved[1], row, gradients);
        for (at, channel) in channels.iter().enumerate() {
            values[at] = (values[at] - channel.mean - channel.rest) * channel.inverse_deviation;
            if self.has_relu && results[at] <= R::zeroed() {
                gradients[at] = R::zeroed();
            }
        }
    }

    fn row_buffers<R: Real>(&self) -> [Vec<R>; 3] {
        [(); 3].map(|()| vec![R::zeroed(); self.channels])
    }
}

/// For each channel, the sums of `a` and of `a * b`, where `load(row, [b, a, spare])` gives those
/// but for the channel's origin.
fn sum_rows<R: Real>(
    cx: &AnyContext,
    norm: &Checked<'_>,
    origins: &[f64],
    totals: &mut [f64],
    load: impl Fn(usize, &mut [Vec<R>; 3]) + Sync,
) -> Result<()> {
    let mut partials = cx.scratch().zeros::<[f64; 2]>(PARTS * norm.channels)?;
    partials.host_mut().par_chunks_mut(norm.channels).enumerate().for_each(|(part, sums)| {
        let mut rows = norm.row_buffers();
        for row in part * norm.rows / PARTS..(part + 1) * norm.rows / PARTS {
            load(row, &mut rows);
            let terms = rows[0].iter().zip(&rows[1]).zip(origins);
            for (sums, ((&b, &a), origin)) in sums.iter_mut().zip(terms) {
                let [a, b] = [a.into() - origin, b.into() - origin];
                *sums = [sums[0] + a, sums[1] + a * b];
            }
        }
    });
    for partial in partials.host().as_flattened().chunks(2 * norm.channels) {
        totals.iter_mut().zip(partial).for_each(|(total, term)| *total += term);
    }
    totals[2 * norm.channels] = norm.rows as f64;
    Ok(())
}

/// Each channel's origin, and the totals of all processes' values as measured from those.
pub(super) struct Summed {
    origins: Vec<f64>,
    totals: AnyArray<f64>,
}

impl Summed {
    fn rows(&self) -> f64 {
        self.totals.host()[2 * self.origins.len()].max(1.0)
    }

    fn mean_and_variance(&self, at: usize) -> [f64; 2] {
        let [gap, square] = [2 * at, 2 * at + 1].map(|sum| self.totals.host()[sum] / self.rows());
        [self.origins[at] + gap, (square - gap * gap).relu()]
    }
}

pub(super) fn sum_values(cx: &AnyContext, norm: &Checked<'_>, values: &[u8]) -> Result<Summed> {
    fn sum<R: Real>(
        cx: &AnyContext,
        norm: &Checked<'_>,
        values: &[u8],
        origins: Vec<f64>,
    ) -> Result<Summed> {
        let mut totals = cx.scratch().zeros(norm.totals_len())?;
        sum_rows::<R>(cx, norm, &origins, totals.host_mut(), |row, [b, a, _]| {
            norm.load(values, row, a);
            b.copy_from_slice(a);
        })?;
        share(norm, &mut totals).map(|()| Summed { origins, totals })
    }
    let from = |origins| in_sum_type!(norm.value, sum(cx, norm, values, origins));
    let (channels, zeros) = (0..norm.channels, vec![0.0; norm.channels]);
    match Origin::of(norm) {
        Origin::FirstRow => from(channels.map(|at| norm.value.read(values, at)).collect()),
        Origin::Zero => from(zeros),
        Origin::FirstMean => {
            let first = from(zeros)?;
            from(channels.map(|at| first.mean_and_variance(at)[0]).collect())
        }
    }
}

/// The moments, which are the given ones unless there are sums. It moves the running ones.
pub(super) fn settle(
    norm: &Checked<'_>,
    summed: Option<&Summed>,
    averages: Option<&Averages<'_>>,
    moments: &mut [[f64; 2]],
) {
    let rows = summed.map_or(1.0, Summed::rows);
    for (at, moments) in moments.iter_mut().enumerate() {
        let [mean, variance] = match (summed, &norm.given) {
            (Some(summed), _) => summed.mean_and_variance(at),
            (None, given) => given
                .as_ref()
                .expect("a norm has sums or statistics")
                .each_ref()
                .map(|of| norm.parameter(of, at)),
        };
        *moments = [mean, (variance + norm.epsilon).sqrt().recip()];
        let Some(Averages { arrays, momentum }) = averages.filter(|_| rows > 1.0) else { continue };
        for (array, new) in arrays.iter().zip([mean, variance * rows / (rows - 1.0)]) {
            // SAFETY: it is host memory that `Running` has borrowed for writing.
            let array =
                unsafe { slice::from_raw_parts_mut(array.device_ptr() as *mut u8, array.len()) };
            let old = norm.weight.read(array, at);
            norm.weight.write(array, at, old * (1.0 - momentum) + new * momentum);
        }
    }
}

pub(super) fn normalize(
    norm: &Checked<'_>,
    values: &[u8],
    moments: &[[f64; 2]],
    result: &mut [u8],
) {
    fn run<R: Real>(norm: &Checked<'_>, values: &[u8], moments: &[[f64; 2]], result: &mut [u8]) {
        let channels = norm.channels_of::<R>(moments);
        let rows = result.par_chunks_mut(norm.row_bytes()).enumerate().with_min_len(LEAST_ROWS);
        rows.for_each_init(
            || norm.row_buffers(),
            |[own, spare, _], (row, result)| {
                norm.load(values, row, own);
                norm.apply_to_row(&channels, row, own, spare);
                R::narrow(norm.value, own, result);
            },
        );
    }
    in_sum_type!(norm.value, run(norm, values, moments, result))
}

pub(super) fn sum_gradients(
    cx: &AnyContext,
    norm: &Checked<'_>,
    saved: Saved<'_>,
    totals: &mut [f64],
    found: &mut Gradients,
) -> Result<()> {
    fn sum<R: Real>(
        cx: &AnyContext,
        norm: &Checked<'_>,
        saved: Saved<'_>,
        totals: &mut [f64],
    ) -> Result<()> {
        let channels = norm.channels_of::<R>(saved.moments.host());
        let saved = [saved.values.host(), saved.upstream.host()];
        let zeros = vec![0.0; norm.channels];
        sum_rows(cx, norm, &zeros, totals, |row, rows| norm.retrace(&channels, saved, row, rows))
    }
    in_sum_type!(norm.value, sum(cx, norm, saved, totals))?;
    for at in 0..norm.channels {
        norm.weight.write(found.bias.host_mut(), at, totals[2 * at]);
        norm.weight.write(found.weight.host_mut(), at, totals[2 * at + 1]);
    }
    Ok(())
}

/// There are no totals if the statistics do not depend on the rows.
pub(super) fn spread(
    norm: &Checked<'_>,
    saved: Saved<'_>,
    totals: Option<&[f64]>,
    found: &mut Gradients,
) {
    fn run<R: Real>(norm: &Checked<'_>, saved: Saved<'_>, means: &[f64], found: &mut Gradients) {
        let channels = norm.channels_of::<R>(saved.moments.host());
        let (saved, task_bytes) =
            ([saved.values.host(), saved.upstream.host()], LEAST_ROWS * norm.row_bytes());
        let mut residuals =
            found.residual.iter_mut().flat_map(|of| of.host_mut().chunks_mut(task_bytes));
        let tasks =
            found.features.host_mut().chunks_mut(task_bytes).map(|of| (of, residuals.next()));
        Vec::from_iter(tasks).into_par_iter().enumerate().for_each(
            |(task, (features, residuals))| {
                let mut rows = norm.row_buffers();
                let mut residuals =
                    residuals.into_iter().flat_map(|of| of.chunks_mut(norm.row_bytes()));
                for (features, row) in
                    features.chunks_mut(norm.row_bytes()).zip(task * LEAST_ROWS..)
                {
                    norm.retrace(&channels, saved, row, &mut rows);
                    let [values, gradients, _] = &mut rows;
                    if let Some(residual) = residuals.next() {
                        R::narrow(norm.value, gradients, residual);
                    }
                    for (at, gradient) in gradients.iter_mut().enumerate() {
                        let own = *gradient
                            - R::of(means[2 * at])
                            - values[at] * R::of(means[2 * at + 1]);
                        *gradient = own * channels[at].scale;
                    }
                    R::narrow(norm.value, gradients, features);
                }
            },
        );
    }
    let mean = |at: usize| totals.map_or(0.0, |totals| totals[at] / totals[2 * norm.channels]);
    let means = Vec::from_iter((0..2 * norm.channels).map(mean));
    in_sum_type!(norm.value, run(norm, saved, &means, found))
}
