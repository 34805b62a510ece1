use rayon::prelude::*;

use super::{Reduction, Task};
use crate::map::NO_NEIGHBOR;
use crate::real::{Real, in_sum_type};

const TASK_ROWS: usize = 256;

/// Calls `visit` with each neighbour of a row, and its values, in the order of the taps.
fn for_each_neighbor<R: Real>(
    task: Task<'_>,
    row: usize,
    values: &mut [R],
    mut visit: impl FnMut(usize, &[R]),
) {
    let neighbors = task.neighbors;
    let of_row = neighbors.table.host()[row..].iter().step_by(neighbors.rows);
    for neighbor in of_row.filter(|&&found| found != NO_NEIGHBOR).map(|&found| found as usize) {
        let bytes = &task.values.host()[neighbor * task.row_bytes()..][..task.row_bytes()];
        R::widen(task.value, bytes, values);
        visit(neighbor, values);
    }
}

/// Rounded as a quotient in `R` is.
fn divided<R: Real>(value: R, count: i32) -> R {
    R::of(value.into() / f64::from(count.max(1)))
}

pub(super) fn reduce(task: Task<'_>, result: &mut [u8], record: &mut [i32]) {
    fn run<R: Real>(task: Task<'_>, first_row: usize, result: &mut [u8], record: &mut [i32]) {
        let [mut own, mut values] = [(); 2].map(|()| vec![R::zeroed(); task.channels]);
        for (index, result) in result.chunks_mut(task.row_bytes()).enumerate() {
            let (record, mut count) =
                (&mut record[index * task.recorded()..][..task.recorded()], 0);
            own.fill(R::zeroed());
            record.fill(NO_NEIGHBOR);
            for_each_neighbor(task, first_row + index, &mut values, |source, values| {
                for (at, (own, &value)) in own.iter_mut().zip(values).enumerate() {
                    if task.reduction != Reduction::Max {
                        *own += value;
                    } else if count == 0 || value.beats(*own) {
                        (*own, record[at]) = (value, source as i32);
                    }
                }
                count += 1;
            });
            if task.reduction == Reduction::Mean {
                record[0] = count;
                own.iter_mut().for_each(|sum| *sum = divided(*sum, count));
            }
            R::narrow(task.value, &own, result);
        }
    }
    let mut records = record.chunks_mut((TASK_ROWS * task.recorded()).max(1));
    let runs = result.chunks_mut(TASK_ROWS * task.row_bytes());
    let runs = Vec::from_iter(runs.map(|run| (run, records.next().unwrap_or_default())));
    runs.into_par_iter().enumerate().for_each(|(index, (result, record))| {
        in_sum_type!(task.value, run(task, index * TASK_ROWS, result, record))
    });
}

pub(super) fn spread(task: Task<'_>, record: &[i32], result: &mut [u8]) {
    fn run<R: Real>(task: Task<'_>, first_row: usize, record: &[i32], result: &mut [u8]) {
        let [mut own, mut values] = [(); 2].map(|()| vec![R::zeroed(); task.channels]);
        for (result, row) in result.chunks_mut(task.row_bytes()).zip(first_row..) {
            own.fill(R::zeroed());
            for_each_neighbor(task, row, &mut values, |target, values| {
                for (at, (own, &value)) in own.iter_mut().zip(values).enumerate() {
                    *own += match task.reduction {
                        Reduction::Mean => divided(value, record[target]),
                        Reduction::Max if record[target * task.channels + at] != row as i32 => {
                            R::zeroed()
                        }
                        _ => value,
                    };
                }
            });
            R::narrow(task.value, &own, result);
        }
    }
    result.par_chunks_mut(TASK_ROWS * task.row_bytes()).enumerate().for_each(|(index, result)| {
        in_sum_type!(task.value, run(task, index * TASK_ROWS, record, result))
    });
}
