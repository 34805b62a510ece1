use cuscratch_kernel::internal::{Groups, NO_ROW, Parts};
use cuscratch_topology::Reduction;
use rayon::prelude::*;

use super::lists::Named;
use super::{How, Task};
use crate::real::{Real, in_sum_type};

impl Task<'_> {
    fn load<R: Real>(&self, array: &[u8], row: usize, values: &mut [R]) {
        R::widen(self.value, &array[row * self.row_bytes()..][..self.row_bytes()], values);
    }

    fn weight_of<R: Real>(&self, pair: usize) -> R {
        R::of(self.weights.as_ref().map_or(1.0, |weights| self.value.read(weights.host(), pair)))
    }

    /// Has `sum(row, sums, spare)` add to zeros for each row of `result`.
    fn sum_rows<R: Real>(&self, result: &mut [u8], sum: impl Fn(usize, &mut [R], &mut [R]) + Sync) {
        let buffers = || [(); 2].map(|()| vec![R::zeroed(); self.channels]);
        let rows = result.par_chunks_mut(self.row_bytes()).enumerate();
        rows.for_each_init(buffers, |[sums, spare], (row, result)| {
            sums.fill(R::zeroed());
            sum(row, sums, spare);
            R::narrow(self.value, sums, result);
        });
    }
}

fn add_scaled<R: Real>(sums: &mut [R], factor: R, values: &[R]) {
    sums.iter_mut().zip(values).for_each(|(sum, &value)| *sum += factor * value);
}

pub(super) fn reduce(task: &Task<'_>, features: &[u8], result: &mut [u8], record: &mut [u32]) {
    fn run<R: Real>(task: &Task<'_>, features: &[u8], result: &mut [u8], record: &mut [u32]) {
        let (record, each) = (Parts::new(record), task.recorded_each());
        task.sum_rows::<R>(result, |query, own, values| {
            // SAFETY: each query has one turn.
            let (record, mut count) = (unsafe { record.take(query * each..(query + 1) * each) }, 0);
            record.fill(NO_ROW);
            for (pair, row) in task.lists.entries(query) {
                task.load(features, row, values);
                if task.how == How::Reduce(Reduction::Max) {
                    for ((own, winner), &value) in own.iter_mut().zip(&mut *record).zip(&*values) {
                        if count == 0 || value.beats(*own) {
                            (*own, *winner) = (value, pair as u32);
                        }
                    }
                } else {
                    add_scaled(own, task.weight_of(pair), values);
                }
                count += 1;
            }
            if task.how == How::Reduce(Reduction::Mean) {
                record[0] = count;
                own.iter_mut()
                    .for_each(|sum| *sum = R::of((*sum).into() / f64::from(count.max(1))));
            }
        });
    }
    in_sum_type!(task.value, run(task, features, result, record))
}

/// `result` is zeroed.
pub(super) fn copy(task: &Task<'_>, named: &Named, features: &[u8], result: &mut [u8]) {
    let bytes = task.row_bytes();
    let pairs =
        result.par_chunks_mut(bytes).zip(named.rows.host()).filter(|(_, row)| **row != NO_ROW);
    pairs.for_each(|(result, &row)| {
        result.copy_from_slice(&features[row as usize * bytes..][..bytes])
    });
}

pub(super) fn spread(
    task: &Task<'_>,
    named: &Named,
    by_row: &Groups,
    record: &[u32],
    upstream: &[u8],
    result: &mut [u8],
) {
    fn run<R: Real>(
        task: &Task<'_>,
        named: &Named,
        by_row: &Groups,
        record: &[u32],
        upstream: &[u8],
        result: &mut [u8],
    ) {
        let (order, starts) = (by_row.order.host(), by_row.starts.host());
        task.sum_rows::<R>(result, |row, own, gradients| {
            for &pair in &order[starts[row] as usize..starts[row + 1] as usize] {
                let query = named.queries.host()[pair as usize] as usize;
                task.load(
                    upstream,
                    if task.how == How::Gather { pair as usize } else { query },
                    gradients,
                );
                match task.how {
                    How::Reduce(Reduction::Mean) => {
                        add_scaled(own, R::of(1.0 / f64::from(record[query])), gradients)
                    }
                    How::Reduce(Reduction::Max) => {
                        let terms =
                            own.iter_mut().zip(&*gradients).zip(&record[query * task.channels..]);
                        terms
                            .filter(|(_, winner)| **winner == pair)
                            .for_each(|((own, &gradient), _)| *own += gradient);
                    }
                    _ => add_scaled(own, task.weight_of(pair as usize), gradients),
                }
            }
        });
    }
    in_sum_type!(task.value, run(task, named, by_row, record, upstream, result))
}

/// `result` is zeroed.
pub(super) fn weigh(
    task: &Task<'_>,
    named: &Named,
    features: &[u8],
    upstream: &[u8],
    result: &mut [u8],
) {
    fn run<R: Real>(
        task: &Task<'_>,
        named: &Named,
        features: &[u8],
        upstream: &[u8],
        result: &mut [u8],
    ) {
        let buffers = || [(); 2].map(|()| vec![R::zeroed(); task.channels]);
        let pairs = result
            .par_chunks_mut(task.value.bytes())
            .zip(named.rows.host())
            .zip(named.queries.host());
        pairs.for_each_init(buffers, |[values, gradients], ((result, &row), &query)| {
            if row != NO_ROW {
                task.load(features, row as usize, values);
                task.load(upstream, query as usize, gradients);
                R::narrow(task.value, &[R::dot(values, gradients)], result);
            }
        });
    }
    in_sum_type!(task.value, run(task, named, features, upstream, result))
}
