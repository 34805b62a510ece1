//! The twin of `mls.cu`.

use std::array;

use cuscratch_kernel::internal::{NO_ROW, fetch_ahead};
use rayon::prelude::*;

use super::{Gradients, LEAST_PIVOT, Problem, RELATIVE_RIDGE, RIDGE, Weights};
use crate::AnyArray;
use crate::displaced::HIT;

/// Over the basis (1, dx, dy, dz).
type Vector = [f64; 4];

fn dot(a: Vector, b: Vector) -> f64 {
    (0..4).map(|i| a[i] * b[i]).sum()
}

fn squared_length([_, x, y, z]: Vector) -> f64 {
    x * x + y * y + z * z
}

/// One query's system, factored as L D Lᵀ.
struct Fit<'a> {
    problem: &'a Problem<'a>,
    query: [f32; 3],
    rows: &'a [u32],
    bandwidth: f64,
    /// A neighbour this close is a hit. If there are any, the rest of the fit is unused.
    hit: f64,
    hits: usize,
    /// L below the diagonal, and D on it.
    factors: [Vector; 4],
}

impl<'a> Fit<'a> {
    /// `None` for a query that was not picked.
    fn new(problem: &'a Problem<'a>, query: usize, rows: &'a AnyArray<u32>) -> Option<Self> {
        let (k, scale_free) = (problem.options.k, problem.options.scale_free);
        let (rows, places, points) = (rows.host(), query * k..(query + 1) * k, &problem.points);
        let start_of = |row| row / problem.options.heads * points.dimensions;
        places.clone().for_each(|at| fetch_ahead(rows, at, points.coordinates.host(), start_of));
        let (query, rows) = (problem.queries.point(query), &rows[places]);
        if rows[0] == NO_ROW {
            return None;
        }
        let mut fit = Self {
            problem,
            query,
            rows,
            bandwidth: 0.0,
            hit: 0.0,
            hits: 0,
            factors: [[0.0; 4]; 4],
        };
        fit.bandwidth = squared_length(fit.basis((k - 1) / 2));
        fit.hit = if !scale_free {
            HIT
        } else if fit.bandwidth == 0.0 {
            0.0
        } else {
            -1.0
        };
        fit.hits = (0..k).filter(|&j| fit.is_hit(fit.basis(j))).count();

        let slope_ridge = RELATIVE_RIDGE * fit.bandwidth;
        let ridge =
            if scale_free { [0.0, slope_ridge, slope_ridge, slope_ridge] } else { [RIDGE; 4] };
        let mut matrix = [[0.0; 4]; 4];
        for basis in (0..k).map(|j| fit.basis(j)) {
            let weight = fit.weight(basis);
            (0..16).for_each(|i| matrix[i / 4][i % 4] += weight * basis[i / 4] * basis[i % 4]);
        }
        for i in 0..4 {
            for j in 0..=i {
                let factors = &fit.factors;
                let rest = matrix[i][j]
                    - (0..j).map(|m| factors[i][m] * factors[j][m] * factors[m][m]).sum::<f64>();
                fit.factors[i][j] = if j < i {
                    rest / factors[j][j]
                } else {
                    rest.max(LEAST_PIVOT * matrix[i][i]) + ridge[i]
                };
            }
        }
        Some(fit)
    }

    fn basis(&self, j: usize) -> Vector {
        let point = self.problem.points.point(self.rows[j] as usize / self.problem.options.heads);
        let [x, y, z] = array::from_fn(|axis| f64::from(self.query[axis]) - f64::from(point[axis]));
        [1.0, x, y, z]
    }

    fn is_hit(&self, basis: Vector) -> bool {
        squared_length(basis) <= self.hit
    }

    fn weight(&self, basis: Vector) -> f64 {
        (-squared_length(basis) / (2.0 * self.bandwidth)).exp()
    }

    fn solve(&self, mut x: Vector) -> Vector {
        (0..4).for_each(|i| x[i] -= (0..i).map(|j| self.factors[i][j] * x[j]).sum::<f64>());
        for i in (0..4).rev() {
            x[i] = x[i] / self.factors[i][i]
                - (i + 1..4).map(|j| self.factors[j][i] * x[j]).sum::<f64>();
        }
        x
    }

    /// What neighbour `j`'s feature counts for in each coefficient.
    fn influence(&self, j: usize) -> Vector {
        let basis = self.basis(j);
        match self.hits {
            0 => self.solve(basis.map(|b| b * self.weight(basis))),
            hits => [f64::from(self.is_hit(basis)) / hits as f64, 0.0, 0.0, 0.0],
        }
    }

    /// The gradient for the query of the sum over `j` of `influence(j) · pulls[j]`.
    fn pull_query(&self, pulls: &[Vector]) -> [f64; 3] {
        if self.hits > 0 {
            return [0.0; 3];
        }
        // The negative of the gradient for the matrix, made symmetric and so doubled.
        let mut strain = [[0.0; 4]; 4];
        for (j, &pull) in pulls.iter().enumerate() {
            let (u, v) = (self.influence(j), self.solve(pull));
            (0..16).for_each(|i| strain[i / 4][i % 4] += u[i / 4] * v[i % 4] + v[i / 4] * u[i % 4]);
        }
        let ridge_share = if self.problem.options.scale_free { RELATIVE_RIDGE } else { 0.0 };
        let mut for_bandwidth = -ridge_share * (1..4).map(|i| strain[i][i]).sum::<f64>() / 2.0;
        let mut gradient = [0.0; 3];
        for (j, &pull) in pulls.iter().enumerate() {
            let (basis, v) = (self.basis(j), self.solve(pull));
            let (weight, strained) = (self.weight(basis), strain.map(|row| dot(row, basis)));
            let for_exponent =
                weight * (dot(basis, v) - dot(basis, strained) / 2.0) / self.bandwidth;
            for_bandwidth += for_exponent * squared_length(basis) / (2.0 * self.bandwidth);
            (1..4).for_each(|i| {
                gradient[i - 1] += weight * (v[i] - strained[i]) - for_exponent * basis[i]
            });
        }
        let middle = self.basis((pulls.len() - 1) / 2);
        array::from_fn(|axis| gradient[axis] + 2.0 * for_bandwidth * middle[axis + 1])
    }
}

pub(super) fn weigh(problem: &Problem<'_>, Weights { rows, values, slopes }: &mut Weights) {
    let (k, parts, rows) = (problem.options.k, problem.slope_parts(), &*rows);
    let fill = |query: usize, values: &mut [f32], slopes: &mut [f32]| {
        let Some(fit) = Fit::new(problem, query, rows) else { return };
        for (j, influence) in (0..k).map(|j| (j, fit.influence(j))) {
            values[j] = influence[0] as f32;
            (0..parts).for_each(|axis| slopes[axis * k + j] = -influence[axis + 1] as f32);
        }
    };
    let values = values.host_mut().par_chunks_mut(k).enumerate();
    match parts {
        0 => values.for_each(|(query, values)| fill(query, values, &mut [])),
        _ => values
            .zip(slopes.host_mut().par_chunks_mut(parts * k))
            .for_each(|((query, values), slopes)| fill(query, values, slopes)),
    }
}

pub(super) fn pull_queries(
    problem: &Problem<'_>,
    rows: &AnyArray<u32>,
    gradients: &Gradients<'_>,
    result: &mut [f32],
) {
    let (channels, parts) = (problem.channels, problem.slope_parts());
    let [values, slopes, features] =
        [&gradients[0], &gradients[1], &problem.features].map(|view| view.host());
    result.par_chunks_mut(problem.points.dimensions).enumerate().for_each(|(query, result)| {
        let Some(fit) = Fit::new(problem, query, rows) else { return };
        let pulls = fit.rows.iter().map(|&row| {
            let features = &features[row as usize * channels..][..channels];
            let along = |gradient: &[f32]| {
                features
                    .iter()
                    .zip(gradient)
                    .map(|(&f, &g)| f64::from(f) * f64::from(g))
                    .sum::<f64>()
            };
            array::from_fn(|i| match i {
                0 => along(&values[query * channels..]),
                _ if i <= parts => -along(&slopes[(query * parts + i - 1) * channels..]),
                _ => 0.0,
            })
        });
        result
            .iter_mut()
            .zip(fit.pull_query(&Vec::from_iter(pulls)))
            .for_each(|(out, value)| *out = value as f32);
    });
}

/// Each byte of the mask has a row of both arrays, which are not empty.
pub(super) fn take_unset<T: Copy>(mask: &[u8], from: &[T], to: &mut [T]) {
    let width = to.len() / mask.len();
    let rows = to.chunks_mut(width).zip(from.chunks(width)).zip(mask);
    rows.filter(|(_, byte)| **byte == 0).for_each(|((to, from), _)| to.copy_from_slice(from));
}
