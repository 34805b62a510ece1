//! Batch norm on the host, and the passes that group norm shares with it. Its parts do not depend on the number of threads, so neither does the
//! result.

use std::ops::Range;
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
        let [weight, bias] = self.affine_of(at);
        let rest = R::of(mean - R::of(mean).into());
        let [mean, scale, inverse_deviation, bias] =
            [mean, weight * inverse_deviation, inverse_deviation, bias].map(R::of);
        Channel { mean, rest, inverse_deviation, scale, bias }
    }

    /// A channel's weight and bias.
    pub(super) fn affine_of(&self, at: usize) -> [f64; 2] {
        let read = |pair: &[_; 2]| pair.each_ref().map(|of| self.parameter(of, at));
        self.affine.as_ref().map_or([1.0, 0.0], read)
    }

    fn bytes_of(&self, rows: &Range<usize>) -> Range<usize> {
        rows.start * self.row_bytes()..rows.end * self.row_bytes()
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
    all: Range<usize>,
    origins: &[f64],
    load: impl Fn(usize, &mut [Vec<R>; 3]) + Sync,
) -> Result<AnyArray<f64>> {
    let parts = all.len().div_ceil(LEAST_ROWS).clamp(1, PARTS);
    let mut partials = cx.scratch().zeros::<[f64; 2]>(parts * norm.channels)?;
    partials.host_mut().par_chunks_mut(norm.channels).enumerate().for_each(|(part, sums)| {
        let (mut rows, start_of) =
            (norm.row_buffers(), |part| all.start + part * all.len() / parts);
        for row in start_of(part)..start_of(part + 1) {
            load(row, &mut rows);
            let terms = rows[0].iter().zip(&rows[1]).zip(origins);
            for (sums, ((&b, &a), origin)) in sums.iter_mut().zip(terms) {
                let [a, b] = [a.into() - origin, b.into() - origin];
                *sums = [sums[0] + a, sums[1] + a * b];
            }
        }
    });
    let mut totals = cx.scratch().zeros(norm.totals_len())?;
    for partial in partials.host().as_flattened().chunks(2 * norm.channels) {
        totals.host_mut().iter_mut().zip(partial).for_each(|(total, term)| *total += term);
    }
    totals.host_mut()[2 * norm.channels] = all.len() as f64;
    Ok(totals)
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

/// The totals of some rows' distances from their channels' origins, and of the squares of those.
pub(super) fn sum_from(
    cx: &AnyContext,
    norm: &Checked<'_>,
    values: &[u8],
    rows: Range<usize>,
    origins: &[f64],
) -> Result<AnyArray<f64>> {
    fn sum<R: Real>(
        cx: &AnyContext,
        norm: &Checked<'_>,
        values: &[u8],
        rows: Range<usize>,
        origins: &[f64],
    ) -> Result<AnyArray<f64>> {
        sum_rows::<R>(cx, norm, rows, origins, |row, [b, a, _]| {
            norm.load(values, row, a);
            b.copy_from_slice(a);
        })
    }
    in_sum_type!(norm.value, sum(cx, norm, values, rows, origins))
}

pub(super) fn sum_values(cx: &AnyContext, norm: &Checked<'_>, values: &[u8]) -> Result<Summed> {
    let from = |origins: Vec<f64>| {
        let mut totals = sum_from(cx, norm, values, 0..norm.rows, &origins)?;
        share(norm, &mut totals).map(|()| Summed { origins, totals })
    };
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

/// Writes those `rows` of the result.
pub(super) fn normalize(
    norm: &Checked<'_>,
    values: &[u8],
    moments: &[[f64; 2]],
    rows: Range<usize>,
    result: &mut [u8],
) {
    fn run<R: Real>(
        norm: &Checked<'_>,
        values: &[u8],
        moments: &[[f64; 2]],
        rows: Range<usize>,
        result: &mut [u8],
    ) {
        let channels = norm.channels_of::<R>(moments);
        let rows = result[norm.bytes_of(&rows)].par_chunks_mut(norm.row_bytes()).zip(rows);
        rows.with_min_len(LEAST_ROWS).for_each_init(
            || norm.row_buffers(),
            |[own, spare, _], (result, row)| {
                norm.load(values, row, own);
                norm.apply_to_row(&channels, row, own, spare);
                R::narrow(norm.value, own, result);
            },
        );
    }
    in_sum_type!(norm.value, run(norm, values, moments, rows, result))
}

/// The totals of some rows' gradients, and of their products with the normalized values.
pub(super) fn sum_gradients(
    cx: &AnyContext,
    norm: &Checked<'_>,
    saved: Saved<'_>,
    moments: &[[f64; 2]],
    rows: Range<usize>,
) -> Result<AnyArray<f64>> {
    fn sum<R: Real>(
        cx: &AnyContext,
        norm: &Checked<'_>,
        saved: Saved<'_>,
        moments: &[[f64; 2]],
        rows: Range<usize>,
    ) -> Result<AnyArray<f64>> {
        let channels = norm.channels_of::<R>(moments);
        let saved = [saved.values.host(), saved.upstream.host()];
        let zeros = vec![0.0; norm.channels];
        sum_rows(cx, norm, rows, &zeros, |row, rows| norm.retrace(&channels, saved, row, rows))
    }
    in_sum_type!(norm.value, sum(cx, norm, saved, moments, rows))
}

/// Those totals are the gradients for the bias and the weight.
pub(super) fn store_parameters(norm: &Checked<'_>, totals: &[f64], found: &mut Gradients) {
    for at in 0..norm.channels {
        norm.weight.write(found.bias.host_mut(), at, totals[2 * at]);
        norm.weight.write(found.weight.host_mut(), at, totals[2 * at + 1]);
    }
}

/// A channel's gradient becomes `(gradient * before - means[0] - normalized * means[1]) * after`.
pub(super) struct Retraced {
    pub(super) before: f64,
    pub(super) means: [f64; 2],
    pub(super) after: f64,
}

/// Writes those `rows` of the gradients for the features and the residual.
pub(super) fn spread(
    norm: &Checked<'_>,
    saved: Saved<'_>,
    moments: &[[f64; 2]],
    retraced: impl Fn(usize) -> Retraced,
    rows: Range<usize>,
    found: &mut Gradients,
) {
    fn run<R: Real>(
        norm: &Checked<'_>,
        saved: Saved<'_>,
        moments: &[[f64; 2]],
        retraced: &[Retraced],
        rows: Range<usize>,
        found: &mut Gradients,
    ) {
        let channels = norm.channels_of::<R>(moments);
        let terms = Vec::from_iter(
            retraced.iter().map(|of| [of.before, of.means[0], of.means[1], of.after].map(R::of)),
        );
        let (saved, task_bytes) =
            ([saved.values.host(), saved.upstream.host()], LEAST_ROWS * norm.row_bytes());
        let mut residuals = found
            .residual
            .iter_mut()
            .flat_map(|of| of.host_mut()[norm.bytes_of(&rows)].chunks_mut(task_bytes));
        let tasks = found.features.host_mut()[norm.bytes_of(&rows)].chunks_mut(task_bytes);
        let tasks = Vec::from_iter(tasks.map(|of| (of, residuals.next())));
        tasks.into_par_iter().enumerate().for_each(|(task, (features, residuals))| {
            let mut buffers = norm.row_buffers();
            let mut residuals =
                residuals.into_iter().flat_map(|of| of.chunks_mut(norm.row_bytes()));
            for (features, row) in
                features.chunks_mut(norm.row_bytes()).zip(rows.start + task * LEAST_ROWS..)
            {
                norm.retrace(&channels, saved, row, &mut buffers);
                let [values, gradients, _] = &mut buffers;
                if let Some(residual) = residuals.next() {
                    R::narrow(norm.value, gradients, residual);
                }
                for ((gradient, &value), &[before, level, slope, after]) in
                    gradients.iter_mut().zip(&*values).zip(&terms)
                {
                    *gradient = (*gradient * before - level - value * slope) * after;
                }
                R::narrow(norm.value, gradients, features);
            }
        });
    }
    let retraced = Vec::from_iter((0..norm.channels).map(retraced));
    in_sum_type!(norm.value, run(norm, saved, moments, &retraced, rows, found))
}

pub(super) fn find_gradients(
    cx: &AnyContext,
    norm: &Checked<'_>,
    saved: Saved<'_>,
    are_of_rows: bool,
    found: &mut Gradients,
) -> Result<()> {
    let moments = saved.moments.host();
    let mut totals = sum_gradients(cx, norm, saved, moments, 0..norm.rows)?;
    store_parameters(norm, totals.host(), found);
    if are_of_rows {
        share(norm, &mut totals)?;
    }
    let mean = |sum: usize| {
        if are_of_rows { totals.host()[sum] / totals.host()[2 * norm.channels] } else { 0.0 }
    };
    let retraced = |at: usize| Retraced {
        before: 1.0,
        means: [mean(2 * at), mean(2 * at + 1)],
        after: norm.affine_of(at)[0] * moments[at][1],
    };
    spread(norm, saved, moments, retraced, 0..norm.rows, found);
    Ok(())
}
