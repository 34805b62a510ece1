//! The twin of `damped.cuh`, which derives it.

use glam::{DMat3, DVec3};

use super::{Fit, Influence, middle};
use crate::mls::{DAMPING_BY_DISTANCE, DAMPING_BY_SPREAD};

/// Lengths count in units of the middle neighbour's largest part, so that no product overflows.
#[derive(Default)]
pub(super) struct Damped {
    /// The neighbours at distance 0, if the bandwidth is 0. The rest is then unused.
    hits: usize,
    per_unit: f64,
    inverse_bandwidth: f64,
    inverse_total: f64,
    /// The means of the offsets, and of their squares.
    mean: DVec3,
    mean_square: f64,
    /// The two parts of `(C + i l)⁻¹`.
    real: DMat3,
    imaginary: DMat3,
}

fn outer(column: DVec3, row: DVec3) -> DMat3 {
    DMat3::from_cols(column * row.x, column * row.y, column * row.z)
}

fn trace(matrix: DMat3) -> f64 {
    matrix.x_axis.x + matrix.y_axis.y + matrix.z_axis.z
}

impl Damped {
    /// Of an offset in the fit's units, before it is normalized.
    fn weight(&self, offset: DVec3) -> f64 {
        (-0.5 * offset.length_squared() * self.inverse_bandwidth).exp()
    }

    /// The place, the offset in the fit's units and the weight of each neighbour that has any.
    fn weighted(&self, offsets: &[DVec3]) -> impl Iterator<Item = (usize, DVec3, f64)> {
        let scaled = offsets.iter().map(|&offset| offset * self.per_unit).enumerate();
        let all = scaled.map(|(j, offset)| (j, offset, self.weight(offset) * self.inverse_total));
        all.filter(|&(.., weight)| weight > 0.0)
    }
}

impl Fit for Damped {
    fn new(offsets: &[DVec3]) -> Self {
        let unit = middle(offsets).abs().max_element();
        if unit == 0.0 {
            let hits = offsets.iter().filter(|&&offset| offset == DVec3::ZERO).count();
            return Self { hits, ..Self::default() };
        }
        let mut fit = Self { per_unit: unit.recip(), inverse_total: 1.0, ..Self::default() };
        fit.inverse_bandwidth = (middle(offsets) * fit.per_unit).length_squared().recip();

        let (mut total, mut sum, mut products) = (0.0, DVec3::ZERO, DMat3::ZERO);
        for (_, offset, weight) in fit.weighted(offsets) {
            total += weight;
            sum += offset * weight;
            products += outer(offset * weight, offset);
        }
        fit.inverse_total = total.recip();
        fit.mean = sum * fit.inverse_total;
        fit.mean_square = trace(products) * fit.inverse_total;
        let covariance = products * fit.inverse_total - outer(fit.mean, fit.mean);
        let spread = trace(covariance);
        let l = DAMPING_BY_DISTANCE * fit.mean.length_squared() + DAMPING_BY_SPREAD * spread;

        let DMat3 { x_axis: x, y_axis: y, z_axis: z } = covariance;
        let cofactors = DMat3::from_cols(y.cross(z), z.cross(x), x.cross(y));
        let p = cofactors - DMat3::IDENTITY * (l * l);
        let q = (DMat3::IDENTITY * spread - covariance) * l;
        let a = x.dot(cofactors.x_axis) - l * l * spread;
        let b = l * (trace(cofactors) - l * l);
        let inverse_norm = (a * a + b * b).recip();
        fit.real = (p * a + q * b) * inverse_norm;
        fit.imaginary = (q * a - p * b) * inverse_norm;
        fit
    }

    fn influence(&self, offset: DVec3) -> Influence {
        if self.hits > 0 {
            let value = f64::from(offset == DVec3::ZERO) / self.hits as f64;
            return Influence { value, slope: DVec3::ZERO };
        }
        self.weighted(&[offset]).next().map_or(Influence::default(), |(_, offset, weight)| {
            let slope = self.real * (offset - self.mean) * weight;
            Influence { value: weight - slope.dot(self.mean), slope: slope * self.per_unit }
        })
    }

    fn backward(&self, offsets: &[DVec3], upstream: &[Influence]) -> DVec3 {
        if self.hits > 0 {
            return DVec3::ZERO;
        }
        let &Self { mean, real, imaginary, per_unit, inverse_bandwidth, .. } = self;
        let for_slope = |j: usize| upstream[j].slope * per_unit - mean * upstream[j].value;

        let (mut for_real, mut for_slopes, mut of_values) = (DMat3::ZERO, DVec3::ZERO, DVec3::ZERO);
        for (j, offset, weight) in self.weighted(offsets) {
            let weighted = (offset - mean) * weight;
            for_real += outer(for_slope(j), weighted);
            for_slopes += for_slope(j) * weight;
            of_values += weighted * upstream[j].value;
        }
        let for_real = (for_real + for_real.transpose()) * 0.5;
        let for_l = 2.0 * trace(real * for_real * imaginary);
        let for_covariance = imaginary * for_real * imaginary - real * for_real * real
            + DMat3::IDENTITY * (DAMPING_BY_SPREAD * for_l);
        let for_distance = real * of_values - mean * (2.0 * DAMPING_BY_DISTANCE * for_l);
        let for_mean = -for_distance - real * for_slopes;

        let (mut through_offsets, mut through_bandwidth) = (DVec3::ZERO, 0.0);
        for (j, offset, weight) in self.weighted(offsets) {
            let centred = offset - mean;
            let for_weight = upstream[j].value
                + centred.dot(real * for_slope(j) + for_covariance * centred + for_mean);
            through_offsets += centred * (weight * for_weight);
            through_bandwidth += (offset.length_squared() - self.mean_square) * weight * for_weight;
        }
        let of_middle = middle(offsets) * (per_unit * inverse_bandwidth * through_bandwidth);
        (for_distance + (through_offsets - of_middle) * inverse_bandwidth) * per_unit
    }
}
