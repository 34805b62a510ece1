//! Bringing points into f32, for the commands that compute in it.

use std::array;

use anyhow::{Result, bail};
use cuscratch::bvh::KnnOptions;
use cuscratch::prelude::*;

use super::points::{Points, fits_f32};
use crate::runner::CliContext;

/// A member so many times as far from the origin as it is wide would lose digits that count.
const FAR: f64 = 32.0;
/// About so many points tell where the bulk of a member lies.
const LOOKED_AT: usize = 10_000;
/// Rounding by this share of the distance to a point's last of [`NEAR`] neighbours may change results.
const NOTABLE_ROUNDING: f64 = 0.01;
const NEAR: usize = 4;

/// For each member, the point that is moved to the origin.
pub(crate) struct Centres(Vec<[f64; 3]>);

/// Points as they are computed with.
pub(crate) struct Centred<const D: usize> {
    pub(crate) positions: Vec<[f32; D]>,
    pub(crate) offsets: Offsets,
}

pub(super) fn largest(parts: impl IntoIterator<Item = f64>) -> f64 {
    parts.into_iter().fold(0.0, |most, part| part.abs().max(most))
}

/// Of about [`LOOKED_AT`] of the items, of which there must be some.
pub(super) fn median<T>(items: &[T], value: impl Fn(&T) -> f64) -> f64 {
    let mut values = Vec::from_iter(items.iter().step_by(items.len() / LOOKED_AT + 1).map(value));
    let middle = values.len() / 2;
    *values.select_nth_unstable_by(middle, f64::total_cmp).1
}

/// The most that f32 changes one of the coordinates by.
pub(super) fn rounding_of<const D: usize>(position: &[f64; D]) -> f64 {
    largest(position.map(|c| f64::from(c as f32) - c))
}

/// Medians take no notice of a stray row.
pub(super) fn centre_if_far(member: &[[f64; 3]]) -> [f64; 3] {
    if member.is_empty() {
        return [0.0; 3];
    }
    let centre = [0, 1, 2].map(|axis| median(member, |at| at[axis]));
    let spread = median(member, |at| largest([0, 1, 2].map(|axis| at[axis] - centre[axis])));
    if largest(centre) > FAR * spread { centre } else { [0.0; 3] }
}

impl Centres {
    /// Those of `points`. Nothing is moved if f32 holds them where they lie.
    pub(crate) fn of(points: &Points) -> Result<Self> {
        let is_exact = points.positions.iter().all(fits_f32);
        let centre =
            |rows| if is_exact { [0.0; 3] } else { centre_if_far(&points.positions[rows]) };
        Ok(Self(points.offsets(None)?.ranges().map(centre).collect()))
    }

    pub(crate) fn move_any(&self) -> bool {
        self.0.iter().any(|&centre| centre != [0.0; 3])
    }

    /// Fails if the rounding that remains is notable.
    pub(crate) fn apply<const D: usize>(
        &self,
        cx: &CliContext,
        points: &Points,
    ) -> Result<Centred<D>> {
        let offsets = points.offsets(None)?;
        let moved = Vec::from_iter(offsets.ranges().enumerate().flat_map(|(member, rows)| {
            let centre = self.0[member];
            points.positions[rows]
                .iter()
                .map(move |at| array::from_fn::<_, D, _>(|i| at[i] - centre[i]))
        }));
        if moved.iter().any(|at| rounding_of(at) > 0.0) {
            let tree = bvh::build(cx, (&cx.upload(&moved)?, &offsets))?;
            let others = KnnOptions::default().with_exclude_self().with_radius(f32::INFINITY);
            let squared =
                bvh::knn_of_points(cx, &tree, NEAR, others)?.squared_distances.to_vec()?;
            let spacings = Vec::from_iter(squared.chunks(NEAR).map(|near| near[NEAR - 1].sqrt()));
            for rows in offsets.ranges().filter(|rows| !rows.is_empty()) {
                // A few points that all but coincide may as well do so.
                let usual = median(&spacings[rows.clone()], |&apart| apart);
                let is_blurred = |&row: &usize| {
                    let apart = spacings[row].max(usual);
                    apart > 0.0 && rounding_of(&moved[row]) > NOTABLE_ROUNDING * apart
                };
                if let Some(row) = rows.into_iter().find(is_blurred) {
                    bail!(
                        "{}: row {row} lies too far from the rest for float32, which would move it \
                         by {:.1e}; give each site a file of its own",
                        points.path.display(),
                        rounding_of(&moved[row])
                    );
                }
            }
        }
        Ok(Centred { positions: moved.iter().map(|at| at.map(|c| c as f32)).collect(), offsets })
    }
}
