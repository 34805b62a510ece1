use std::hint::select_unpredictable;

use cuscratch_alloc::{AnyContext, Result};
use rayon::prelude::*;

use super::{Found, Search};
use crate::members::member_holding;
use crate::queries::cpu::{self as queries, Parts, Turns, Walker};
use crate::real::{Coordinate, squared_distance};
use crate::tree::{COUNT_BITS, Child, Packed, narrow};

/// Up to this length, passing a candidate along the whole list costs less than finding its place.
const SHORT_LIST: usize = 16;

struct Nearest<'a, T: Coordinate> {
    query: [T; 3],
    /// All ones for none.
    excluded: u32,
    /// Sorted, and as far as it is filled.
    best: &'a mut [T::Candidate],
    filled: usize,
    bound: T::Candidate,
}

impl<T: Coordinate> queries::Search<T> for Nearest<'_, T> {
    #[inline]
    fn bound(&self) -> T::Candidate {
        self.bound
    }

    #[inline]
    fn least_in(&self, child: &Child<T>) -> T::Candidate {
        queries::least_in(child, self.query)
    }

    fn scan(&mut self, points: &[Packed<T>]) {
        // Each branch here would be a coin toss, so all that can do without one do.
        let candidate = |&Packed { position, index }: &Packed<T>| {
            squared_distance(self.query, position).with_index(narrow(index))
        };
        let (mut better, mut len) = ([self.bound; 1 << COUNT_BITS], 0);
        for point in points {
            better[len] = candidate(point);
            len += usize::from((better[len] < self.bound) & (narrow(point.index) != self.excluded));
        }
        better[..len].iter().for_each(|&found| self.insert(found));
        self.bound = self.best[self.best.len() - 1];
    }
}

impl<T: Coordinate> Nearest<'_, T> {
    fn insert(&mut self, mut found: T::Candidate) {
        let last = self.best.len() - 1;
        if last < SHORT_LIST {
            for kept in &mut *self.best {
                (*kept, found) =
                    select_unpredictable(found < *kept, (found, *kept), (*kept, found));
            }
        } else if found < self.best[last] {
            let mut place = self.filled.min(last);
            while place > 0 && found < self.best[place - 1] {
                self.best[place] = self.best[place - 1];
                place -= 1;
            }
            (self.best[place], self.filled) = (found, self.filled + 1);
        }
    }
}

pub(super) fn search<T: Coordinate>(
    cx: &AnyContext,
    search: &Search<'_, T>,
    found: &mut Found<T>,
) -> Result<()> {
    let (k, bound, walker) =
        (search.k, search.farthest().with_index(u32::MAX), Walker::new(search.tree));
    // One more place shows whether the radius holds more.
    let places = k + usize::from(!found.truncated.is_empty());
    let (indices, distances) =
        (Parts::new(found.indices.host_mut()), Parts::new(found.squared_distances.host_mut()));
    let truncated = Parts::new(found.truncated.host_mut());
    Turns::new(cx, search.tree, search.queries)?.for_each(
        || vec![bound; places],
        |best, &queries::Query { row, member, position, excluded }| {
            best.fill(bound);
            if let Some(query) = position {
                let excluded = excluded.unwrap_or(u32::MAX);
                walker.walk(member, &mut Nearest { query, excluded, best, filled: 0, bound });
            }
            // SAFETY: each row has one turn.
            let own = unsafe {
                indices
                    .take(k * row..k * (row + 1))
                    .iter_mut()
                    .zip(distances.take(k * row..k * (row + 1)))
            };
            for ((index, distance), &kept) in own.zip(&*best) {
                let (squared, point) = T::split(kept);
                (*index, *distance) =
                    if kept < bound { (point.into(), squared) } else { (-1, T::infinity()) };
            }
            if let Some(&beyond) = best.get(k) {
                // SAFETY: as above.
                unsafe { truncated.take(row..row + 1)[0] = (beyond < bound).into() };
            }
        },
    );
    add_extras(search, found);
    Ok(())
}

fn add_extras<T: Coordinate>(search: &Search<'_, T>, found: &mut Found<T>) {
    let (Search { points, k, .. }, indices) = (*search, found.indices.host_mut());
    let first_point = |place: usize| {
        points.offsets.as_slice()[member_holding(&search.queries.cloud.offsets, place / k)]
    };
    let counts = found.counts.host_mut().par_iter_mut().zip(indices.par_chunks(k));
    counts
        .for_each(|(count, indices)| *count = indices.partition_point(|&index| index >= 0) as u32);

    let positions = found.positions.host_mut().par_chunks_mut(points.dimensions).zip(&*indices);
    positions.enumerate().filter(|(_, (_, index))| **index >= 0).for_each(
        |(place, (position, &index))| {
            position.copy_from_slice(
                &points.point(first_point(place) + index as usize)[..points.dimensions],
            );
        },
    );
    if search.options.packed_indices {
        let filled = indices.par_iter_mut().enumerate().filter(|(_, index)| **index >= 0);
        filled.for_each(|(place, index)| *index += first_point(place) as i64);
    }
}
