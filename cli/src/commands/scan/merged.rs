//! A cloud's rows, merged where they coincide or share a cell.

use std::collections::HashMap;

use cuscratch::{Offsets, Result};
use glam::DVec3;

/// Each merged row stands for some given ones of one member, and they are in the order of the first of those.
pub(super) struct Merged {
    /// For each given row.
    rows: Vec<usize>,
    pub(super) members: Offsets,
    /// The first given row of each.
    firsts: Vec<usize>,
}

impl Merged {
    /// With a side for each member's cells. For 0, only copies are merged, as an STL has them.
    pub(super) fn new(positions: &[[f64; 3]], members: &Offsets, sides: &[f64]) -> Result<Self> {
        let (mut rows, mut firsts, mut ends) = (Vec::new(), Vec::new(), vec![0]);
        for (own, &side) in members.ranges().zip(sides) {
            let mut known = HashMap::with_capacity(own.len());
            for row in own {
                let cell = positions[row]
                    .map(|c| (if side > 0.0 { (c / side).floor() } else { c } + 0.0).to_bits());
                rows.push(*known.entry(cell).or_insert_with(|| {
                    firsts.push(row);
                    firsts.len() - 1
                }));
            }
            ends.push(firsts.len());
        }
        Ok(Self { rows, members: Offsets::new(ends)?, firsts })
    }

    /// The mean of copies is exact.
    pub(super) fn means(&self, values: &[[f64; 3]]) -> Vec<[f64; 3]> {
        let first_of = |row: usize| DVec3::from(values[self.firsts[row]]);
        let mut sums = vec![(DVec3::ZERO, 0.0); self.firsts.len()];
        for (&row, &value) in self.rows.iter().zip(values) {
            sums[row] = (sums[row].0 + (DVec3::from(value) - first_of(row)), sums[row].1 + 1.0);
        }
        sums.into_iter()
            .enumerate()
            .map(|(row, (sum, count))| (first_of(row) + sum / count).into())
            .collect()
    }
}
