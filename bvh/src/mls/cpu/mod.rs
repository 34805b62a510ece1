//! The twin of `mls.cu`.

mod damped;
mod torchbvh;

use cuscratch_kernel::internal::{Blend, NO_ROW, fetch_ahead};
use damped::Damped;
use glam::DVec3;
use rayon::prelude::*;
use torchbvh::Torchbvh;

use super::{Gradients, MlsFit, Problem, Weights};
use crate::AnyArray;
use crate::real::Coordinate;

/// What one neighbour's feature counts for in each result, or a loss's gradient for that.
#[derive(Clone, Copy, Default)]
struct Influence {
    value: f64,
    slope: DVec3,
}

/// One query's fit. An offset leads from the query to a neighbour, and the nearest comes first.
trait Fit {
    fn new(offsets: &[DVec3]) -> Self;

    fn influence(&self, offset: DVec3) -> Influence;

    /// A loss's gradient for the query, from that for each neighbour's influence.
    fn backward(&self, offsets: &[DVec3], upstream: &[Influence]) -> DVec3;
}

/// The offset whose squared length is the bandwidth.
fn middle(offsets: &[DVec3]) -> DVec3 {
    offsets[(offsets.len() - 1) / 2]
}

/// Fills `offsets`, and returns the neighbours' rows. `None` for a query that was not picked.
fn load_neighbors<'a, T: Coordinate>(
    problem: &Problem<'_, T>,
    rows: &'a [u32],
    query: usize,
    offsets: &mut Vec<DVec3>,
) -> Option<&'a [u32]> {
    let Problem { points, queries, options, .. } = problem;
    let places = query * options.k..(query + 1) * options.k;
    let start_of = |row| row / options.heads * points.dimensions;
    places.clone().for_each(|at| fetch_ahead(rows, at, points.coordinates.host(), start_of));
    let own = Some(&rows[places]).filter(|own| own[0] != NO_ROW)?;

    let widened = |[x, y, z]: [T; 3]| DVec3::new(x.into(), y.into(), z.into());
    let from = widened(queries.point(query));
    offsets.clear();
    offsets
        .extend(own.iter().map(|&row| widened(points.point(row as usize / options.heads)) - from));
    Some(own)
}

pub(super) fn weigh<T: Coordinate>(problem: &Problem<'_, T>, weights: &mut Weights) {
    match problem.options.fit {
        MlsFit::Damped => weigh_by::<Damped, T>(problem, weights),
        MlsFit::Torchbvh => weigh_by::<Torchbvh, T>(problem, weights),
    }
}

fn weigh_by<F: Fit, T: Coordinate>(
    problem: &Problem<'_, T>,
    Weights { rows, values, slopes }: &mut Weights,
) {
    let (k, parts, rows) = (problem.options.k, problem.slope_parts(), rows.host());
    let fill = |offsets: &mut Vec<_>, query: usize, values: &mut [f32], slopes: &mut [f32]| {
        if load_neighbors(problem, rows, query, offsets).is_none() {
            return;
        }
        let fit = F::new(offsets);
        for (j, &offset) in offsets.iter().enumerate() {
            let Influence { value, slope } = fit.influence(offset);
            values[j] = value as f32;
            (0..parts).for_each(|axis| slopes[axis * k + j] = slope[axis] as f32);
        }
    };
    let values = values.host_mut().par_chunks_mut(k).enumerate();
    match parts {
        0 => values.for_each_init(Vec::new, |offsets, (query, values)| {
            fill(offsets, query, values, &mut [])
        }),
        _ => values
            .zip(slopes.host_mut().par_chunks_mut(parts * k))
            .for_each_init(Vec::new, |offsets, ((query, values), slopes)| {
                fill(offsets, query, values, slopes)
            }),
    }
}

pub(super) fn query_gradients<T: Coordinate>(
    problem: &Problem<'_, T>,
    rows: &AnyArray<u32>,
    gradients: &Gradients<'_>,
    result: &mut [T],
) {
    let (channels, parts) = (problem.channels, problem.slope_parts());
    let [values, slopes, features] =
        [&gradients[0], &gradients[1], &problem.features].map(|view| view.host());
    let results = result.par_chunks_mut(problem.points.dimensions).enumerate();
    results.for_each_init(Vec::new, |offsets, (query, result)| {
        let Some(rows) = load_neighbors(problem, rows.host(), query, offsets) else { return };
        let upstream = Vec::from_iter(rows.iter().map(|&row| {
            let features = &features[row as usize * channels..][..channels];
            let along = |gradient| Blend::dot_rows(features, gradient);
            let mut slope = DVec3::ZERO;
            for axis in 0..parts {
                slope[axis] = along(&slopes[(query * parts + axis) * channels..]);
            }
            Influence { value: along(&values[query * channels..]), slope }
        }));
        let gradient = match problem.options.fit {
            MlsFit::Damped => Damped::new(offsets).backward(offsets, &upstream),
            MlsFit::Torchbvh => Torchbvh::new(offsets).backward(offsets, &upstream),
        };
        result.iter_mut().zip(gradient.to_array()).for_each(|(out, part)| *out = T::nearest(part));
    });
}

/// Each byte of the mask has a row of both arrays, which are not empty.
pub(super) fn take_unset<T: Copy>(mask: &[u8], from: &[T], to: &mut [T]) {
    let width = to.len() / mask.len();
    let rows = to.chunks_mut(width).zip(from.chunks(width)).zip(mask);
    rows.filter(|(_, byte)| **byte == 0).for_each(|((to, from), _)| to.copy_from_slice(from));
}
