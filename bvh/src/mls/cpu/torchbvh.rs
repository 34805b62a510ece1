//! The twin of `torchbvh.cuh`.

use glam::DVec3;

use super::{Fit, Influence, middle};
use crate::displaced::HIT;
use crate::mls::{LEAST_PIVOT, RIDGE};

/// Over the basis: 1, and the three parts of an offset.
type Vector = [f64; 4];

fn basis(offset: DVec3) -> Vector {
    [1.0, offset.x, offset.y, offset.z]
}

fn dot(a: Vector, b: Vector) -> f64 {
    (0..4).map(|i| a[i] * b[i]).sum()
}

fn is_hit(offset: DVec3) -> bool {
    offset.length_squared() <= HIT
}

/// One query's system, factored as L D Lᵀ.
pub(super) struct Torchbvh {
    bandwidth: f64,
    /// If there are any, the rest is unused.
    hits: usize,
    /// L below the diagonal, and D on it.
    factors: [Vector; 4],
}

impl Torchbvh {
    fn weight(&self, offset: DVec3) -> f64 {
        (-offset.length_squared() / (2.0 * self.bandwidth)).exp()
    }

    fn solve(&self, mut x: Vector) -> Vector {
        (0..4).for_each(|i| x[i] -= (0..i).map(|j| self.factors[i][j] * x[j]).sum::<f64>());
        for i in (0..4).rev() {
            x[i] = x[i] / self.factors[i][i]
                - (i + 1..4).map(|j| self.factors[j][i] * x[j]).sum::<f64>();
        }
        x
    }

    /// What a neighbour's feature counts for in each coefficient.
    fn coefficients(&self, offset: DVec3) -> Vector {
        let weight = self.weight(offset);
        self.solve(basis(offset).map(|b| b * weight))
    }
}

impl Fit for Torchbvh {
    fn new(offsets: &[DVec3]) -> Self {
        let mut fit = Self {
            bandwidth: middle(offsets).length_squared(),
            hits: offsets.iter().filter(|&&offset| is_hit(offset)).count(),
            factors: [[0.0; 4]; 4],
        };
        let mut matrix = [[0.0; 4]; 4];
        for &offset in offsets {
            let (weight, basis) = (fit.weight(offset), basis(offset));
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
                    rest.max(LEAST_PIVOT * matrix[i][i]) + RIDGE
                };
            }
        }
        fit
    }

    fn influence(&self, offset: DVec3) -> Influence {
        let [value, slope @ ..] = match self.hits {
            0 => self.coefficients(offset),
            hits => [f64::from(is_hit(offset)) / hits as f64, 0.0, 0.0, 0.0],
        };
        Influence { value, slope: slope.into() }
    }

    fn backward(&self, offsets: &[DVec3], upstream: &[Influence]) -> DVec3 {
        if self.hits > 0 {
            return DVec3::ZERO;
        }
        let solved = |&Influence { value, slope }| self.solve([value, slope.x, slope.y, slope.z]);
        let neighbors = || offsets.iter().copied().zip(upstream.iter().map(solved));
        // The negative of the gradient for the matrix, made symmetric and so doubled.
        let mut strain = [[0.0; 4]; 4];
        for (offset, v) in neighbors() {
            let u = self.coefficients(offset);
            (0..16).for_each(|i| strain[i / 4][i % 4] += u[i / 4] * v[i % 4] + v[i / 4] * u[i % 4]);
        }
        let (mut for_offsets, mut for_bandwidth) = (DVec3::ZERO, 0.0);
        for (offset, v) in neighbors() {
            let (weight, basis) = (self.weight(offset), basis(offset));
            let strained = strain.map(|row| dot(row, basis));
            let for_exponent =
                weight * (dot(basis, v) - dot(basis, strained) / 2.0) / self.bandwidth;
            for_bandwidth += for_exponent * offset.length_squared() / (2.0 * self.bandwidth);
            let for_basis = DVec3::from_slice(&v[1..]) - DVec3::from_slice(&strained[1..]);
            for_offsets += for_basis * weight - offset * for_exponent;
        }
        -(for_offsets + middle(offsets) * (2.0 * for_bandwidth))
    }
}
