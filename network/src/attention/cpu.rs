//! Attention on the host. A task is some places with one span, for one head, so it needs no mask.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use cuscratch_kernel::internal::Parts;
use rayon::prelude::*;

use super::qkv::Strided;
use super::{Saved, Task};
use crate::groups::Span;
use crate::real::{Real, in_sum_type};

/// The most places that stay put, and that stream by at a time.
const STAYING: usize = 128;
const STREAMING: usize = 256;

/// One task. Its matrices are by rows.
struct Run<'a> {
    task: Task<'a>,
    head: usize,
    own: Range<usize>,
    others: Range<usize>,
}

fn for_each_run(task: Task<'_>, spans: &[Span], work: impl Fn(Run<'_>) + Sync) {
    spans.par_chunks(STAYING).enumerate().for_each(|(block, spans)| {
        let mut start = block * STAYING;
        for equal in spans.chunk_by(PartialEq::eq) {
            let (own, others) =
                (start..start + equal.len(), equal[0][0] as usize..equal[0][1] as usize);
            start = own.end;
            let run = |head| work(Run { task, head, own: own.clone(), others: others.clone() });
            (0..task.heads.heads)
                .into_par_iter()
                .with_min_len(STAYING / others.len() + 1)
                .for_each(run);
        }
    });
}

impl Run<'_> {
    fn width(&self) -> usize {
        self.task.heads.width
    }

    /// From a product of a query and a key to its score.
    fn scale<R: Real>(&self) -> R {
        R::of((self.width() as f64).sqrt().recip())
    }

    /// Where these places' numbers lie, in an array by head and place.
    fn entries(&self, places: &Range<usize>) -> Range<usize> {
        let first = self.head * self.task.heads.rows;
        first + places.start..first + places.end
    }

    fn streamed(&self) -> impl Iterator<Item = Range<usize>> {
        self.others
            .clone()
            .step_by(STREAMING)
            .map(|start| start..self.others.end.min(start + STREAMING))
    }

    fn zeros<R: Real>(&self) -> Vec<R> {
        vec![R::zeroed(); self.own.len() * self.width()]
    }

    fn gather<R: Real>(&self, from: Strided<'_>, places: &Range<usize>) -> Vec<R> {
        let (heads, mut rows) = (self.task.heads, vec![R::zeroed(); places.len() * self.width()]);
        let of_head = &from.array.host()[from.first + self.head * heads.head_bytes()..];
        for (sums, &row) in
            rows.chunks_mut(self.width()).zip(&self.task.runs.order.host()[places.clone()])
        {
            R::widen(heads.value, &of_head[row as usize * from.step..][..heads.head_bytes()], sums);
        }
        rows
    }

    /// Rounds the own places' `rows` into `to`, as the part `part` of `parts`.
    ///
    /// # Safety
    /// No other task may write that part for these places and this head.
    unsafe fn scatter<R: Real>(&self, rows: &[R], to: &Parts<'_, u8>, [part, parts]: [usize; 2]) {
        let heads = self.task.heads;
        for (sums, &row) in
            rows.chunks(self.width()).zip(&self.task.runs.order.host()[self.own.clone()])
        {
            let at =
                (row as usize * parts + part) * heads.row_bytes() + self.head * heads.head_bytes();
            // SAFETY: the caller's promise, and each row has one place.
            R::narrow(heads.value, sums, unsafe { to.take(at..at + heads.head_bytes()) });
        }
    }

    /// The product of each of `own` with each of `others`.
    fn dots<R: Real>(&self, own: &[R], others: &[R]) -> Vec<R> {
        let (width, len) = (self.width(), others.len() / self.width());
        let mut dots = vec![R::zeroed(); self.own.len() * len];
        let shape = [self.own.len(), width, len];
        R::multiply(shape, (own, [width, 1]), (others, [1, width]), (&mut dots, len), 0.0);
        dots
    }

    /// Adds to each of `sums` the rows of `others`, by its weights.
    fn mix<R: Real>(&self, sums: &mut [R], weights: &[R], others: &[R]) {
        let (width, len) = (self.width(), others.len() / self.width());
        let shape = [self.own.len(), len, width];
        R::multiply(shape, (weights, [len, 1]), (others, [width, 1]), (sums, width), 1.0);
    }

    /// Turns products into weights, and the weights' gradients into the products'. `of_query(own, other)` is the
    /// level and the mean gradient of whichever is the query.
    fn retrace<R: Real>(
        &self,
        dots: &mut [R],
        gradients: &mut [R],
        of_query: impl Fn(usize, usize) -> [R; 2],
    ) {
        let (len, scale) = (dots.len() / self.own.len(), self.scale::<R>());
        for (own, (dots, gradients)) in
            dots.chunks_mut(len).zip(gradients.chunks_mut(len)).enumerate()
        {
            for (other, (dot, gradient)) in dots.iter_mut().zip(gradients).enumerate() {
                let [level, mean] = of_query(own, other);
                *dot = ((*dot - level) * scale).exp();
                *gradient = *dot * (*gradient - mean) * scale;
            }
        }
    }
}

pub(super) fn forward(task: Task<'_>, result: &mut [u8], levels: &mut [u8]) {
    fn run<R: Real>(task: Task<'_>, result: &mut [u8], levels: &mut [u8]) {
        let [q, k, v] = task.heads.parts();
        let (result, levels) = (Parts::new(result), Parts::new(cast_slice_mut::<_, R>(levels)));
        for_each_run(task, task.runs.keys.host(), |run| {
            let (queries, scale, mut sums) =
                (run.gather::<R>(q, &run.own), run.scale::<R>(), run.zeros());
            // For each row: its greatest product so far, and the total of its weights against that.
            let mut softmax = vec![[R::LOWEST, R::zeroed()]; run.own.len()];
            for others in run.streamed() {
                let mut weights = run.dots(&queries, &run.gather(k, &others));
                let rows = weights.chunks_mut(others.len()).zip(sums.chunks_mut(run.width()));
                for ((weights, sums), [most, total]) in rows.zip(&mut softmax) {
                    let new = weights
                        .iter()
                        .fold(*most, |most, &dot| if dot > most { dot } else { most });
                    let shrink = ((*most - new) * scale).exp();
                    sums.iter_mut().chain([&mut *total]).for_each(|sum| *sum = *sum * shrink);
                    for weight in weights {
                        *weight = ((*weight - new) * scale).exp();
                        *total += *weight;
                    }
                    *most = new;
                }
                run.mix(&mut sums, &weights, &run.gather(v, &others));
            }
            // SAFETY: one task has these places for this head.
            let levels = unsafe { levels.take(run.entries(&run.own)) };
            for ((sums, level), [most, total]) in
                sums.chunks_mut(run.width()).zip(levels).zip(softmax)
            {
                sums.iter_mut().for_each(|sum| *sum = R::of((*sum).into() / total.into()));
                *level = R::of(most.into() + total.into().ln() / scale.into());
            }
            // SAFETY: as above.
            unsafe { run.scatter(&sums, &result, [0, 1]) };
        });
    }
    in_sum_type!(task.heads.value, run(task, result, levels))
}

pub(super) fn backward(
    task: Task<'_>,
    saved: &Saved<'_>,
    of_queries: &mut [u8],
    gradient: &mut [u8],
) {
    fn run<R: Real>(task: Task<'_>, saved: &Saved<'_>, of_queries: &mut [u8], gradient: &mut [u8]) {
        let of_queries = cast_slice_mut::<_, [R; 2]>(of_queries);
        for_queries(task, saved, &Parts::new(of_queries), &Parts::new(gradient));
        for_keys(task, saved, of_queries, &Parts::new(gradient));
    }
    in_sum_type!(task.heads.value, run(task, saved, of_queries, gradient))
}

fn for_queries<R: Real>(
    task: Task<'_>,
    saved: &Saved<'_>,
    of_queries: &Parts<'_, [R; 2]>,
    gradient: &Parts<'_, u8>,
) {
    let [q, k, v] = task.heads.parts();
    let [result, upstream] = [&saved.result, &saved.upstream].map(|of| task.heads.like_result(of));
    for_each_run(task, task.runs.keys.host(), |run| {
        let [queries, result, upstream] =
            [q, result, upstream].map(|of| run.gather::<R>(of, &run.own));
        let levels = &cast_slice::<_, R>(saved.levels.host())[run.entries(&run.own)];
        // SAFETY: one task has these places for this head.
        let of_queries = unsafe { of_queries.take(run.entries(&run.own)) };
        let rows = result.chunks(run.width()).zip(upstream.chunks(run.width()));
        for ((of_query, &level), (result, upstream)) in of_queries.iter_mut().zip(levels).zip(rows)
        {
            *of_query = [level, R::dot(result, upstream)];
        }
        let mut sums = run.zeros();
        for others in run.streamed() {
            let keys = run.gather(k, &others);
            let mut gradients = run.dots(&upstream, &run.gather(v, &others));
            run.retrace(&mut run.dots(&queries, &keys), &mut gradients, |own, _| of_queries[own]);
            run.mix(&mut sums, &gradients, &keys);
        }
        // SAFETY: as above.
        unsafe { run.scatter(&sums, gradient, [0, 3]) };
    });
}

fn for_keys<R: Real>(
    task: Task<'_>,
    saved: &Saved<'_>,
    of_queries: &[[R; 2]],
    gradient: &Parts<'_, u8>,
) {
    let ([q, k, v], upstream) = (task.heads.parts(), task.heads.like_result(&saved.upstream));
    for_each_run(task, task.runs.queries.host(), |run| {
        let [keys, values] = [k, v].map(|of| run.gather::<R>(of, &run.own));
        let (mut for_keys, mut for_values) = (run.zeros(), run.zeros());
        for others in run.streamed() {
            let [queries, upstream] = [q, upstream].map(|of| run.gather(of, &others));
            let of_queries = &of_queries[run.entries(&others)];
            let (mut weights, mut gradients) =
                (run.dots(&keys, &queries), run.dots(&values, &upstream));
            run.retrace(&mut weights, &mut gradients, |_, other| of_queries[other]);
            run.mix(&mut for_keys, &gradients, &queries);
            run.mix(&mut for_values, &weights, &upstream);
        }
        // SAFETY: one task has these places for this head.
        unsafe {
            run.scatter(&for_keys, gradient, [1, 3]);
            run.scatter(&for_values, gradient, [2, 3]);
        }
    });
}
