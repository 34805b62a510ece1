use std::collections::BinaryHeap;
use std::sync::atomic::{AtomicU64, Ordering};

use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::internal::Parts;
use rayon::prelude::*;

use super::{Lists, Search};
use crate::AnyArray;
use crate::fitting::close_offsets;
use crate::period::Period;
use crate::queries::cpu::{Query, Schedule, Walker, gap_to, least_in};
use crate::real::{Coordinate, squared_length};
use crate::tree::{Child, LEAF, Packed, narrow, places_of};

struct Ball<T, Hit> {
    centre: [T; 3],
    farthest: T,
    period: Option<Period<T>>,
    excluded: Option<u32>,
    /// It returns the next `below`.
    hit: Hit,
    /// Only lower indices are of interest.
    below: u32,
}

fn squared_distance<T: Coordinate>(period: &Option<Period<T>>, a: [T; 3], b: [T; 3]) -> T {
    let apart = [0, 1, 2].map(|axis| (a[axis] - b[axis]).abs());
    squared_length(
        period.map_or(apart, |period| [0, 1, 2].map(|i| period.gap(i, apart[i], apart[i]))),
    )
}

impl<T: Coordinate, Hit: FnMut(u32) -> u32> Ball<T, Hit> {
    fn least_in(&self, child: &Child<T>) -> T {
        let (at, Some(period)) = (self.centre, &self.period) else {
            return least_in(child, self.centre);
        };
        let farthest = |i: usize| (at[i] - child.min[i]).max(child.max[i] - at[i]);
        squared_length([0, 1, 2].map(|i| period.gap(i, gap_to(child, i, at[i]), farthest(i))))
    }

    fn visit(&mut self, walker: Walker<'_, T>, link: u32) {
        if link & LEAF != 0 {
            return self.scan(&walker.packed[places_of(link)]);
        }
        for child in &walker.nodes[link as usize] {
            if narrow(child.least_index) < self.below && self.least_in(child) <= self.farthest {
                self.visit(walker, narrow(child.link));
            }
        }
    }

    fn scan(&mut self, points: &[Packed<T>]) {
        for &Packed { position, index } in points {
            let is_near = squared_distance(&self.period, self.centre, position) <= self.farthest;
            if is_near && narrow(index) < self.below && Some(narrow(index)) != self.excluded {
                self.below = (self.hit)(narrow(index));
            }
        }
    }
}

impl<T: Coordinate> Search<'_, T> {
    fn period(&self) -> Option<Period<T>> {
        self.tree.period.shortest().map(|_| self.tree.period)
    }

    fn for_each_hit(
        &self,
        &Query { member, position, excluded, .. }: &Query<T>,
        hit: impl FnMut(u32) -> u32,
    ) {
        if let Some(centre) = position {
            let mut ball = Ball {
                centre,
                farthest: self.farthest,
                period: self.period(),
                excluded,
                hit,
                below: u32::MAX,
            };
            let walker = Walker::new(self.tree);
            ball.visit(walker, walker.root(member));
        }
    }

    /// With the query's lowest indices, in any order.
    fn fill(&self, query: &Query<T>, list: &mut [i64]) {
        if list.len() < self.cap as usize {
            let mut places = list.iter_mut();
            return self.for_each_hit(query, |index| {
                *places.next().expect("the hits were counted") = index.into();
                u32::MAX
            });
        }
        let mut lowest = BinaryHeap::with_capacity(list.len() + 1);
        self.for_each_hit(query, |index| {
            lowest.push(index);
            if lowest.len() > list.len() {
                lowest.pop();
            }
            lowest.peek().copied().filter(|_| lowest.len() == list.len()).unwrap_or(u32::MAX)
        });
        list.iter_mut().zip(lowest).for_each(|(place, index)| *place = index.into());
    }
}

/// `allocate` turns the counts into starts.
pub(super) fn search<T: Coordinate>(
    cx: &AnyContext,
    search: &Search<'_, T>,
    mut counts: AnyArray<u64>,
    allocate: impl FnOnce(&mut AnyArray<u64>) -> Result<Lists<T>>,
) -> Result<Lists<T>> {
    let schedule = Schedule::new(cx, search.tree, search.queries)?;
    count(search, &schedule, counts.host_mut());
    let mut lists = allocate(&mut counts)?;
    close(counts.host(), &mut lists);
    list(search, &schedule, &mut lists);
    Ok(lists)
}

fn count<T: Coordinate>(search: &Search<'_, T>, schedule: &Schedule<'_, T>, counts: &mut [u64]) {
    let (counts, total) = (Parts::new(counts), AtomicU64::new(0));
    schedule.tasks().for_each(|queries| {
        let mut unreported = 0;
        for query in
            queries.iter().take_while(|_| total.load(Ordering::Relaxed) <= search.most_pairs)
        {
            // SAFETY: each row has one turn.
            let count = unsafe { &mut counts.take(query.row..query.row + 1)[0] };
            search.for_each_hit(query, |_| {
                *count += 1;
                if *count < search.cap.into() { u32::MAX } else { 0 }
            });
            unreported += *count;
            if unreported >= super::PAIRS_PER_REPORT.into() {
                total.fetch_add(std::mem::take(&mut unreported), Ordering::Relaxed);
            }
        }
    });
}

/// Ends the offsets at the last query that fits, and marks the places after that as unused.
fn close<T: Coordinate>(starts: &[u64], lists: &mut Lists<T>) {
    let end = close_offsets(starts, lists.indices.len(), lists.offsets.host_mut());
    lists.needed.host_mut()[0] = starts[starts.len() - 1] as i64;
    lists.indices.host_mut()[end..].fill(-1);
    lists.squared_distances.host_mut().iter_mut().skip(end).for_each(|it| *it = T::infinity());
}

fn list<T: Coordinate>(search: &Search<'_, T>, schedule: &Schedule<'_, T>, lists: &mut Lists<T>) {
    let (offsets, period) = (lists.offsets.host(), search.period());
    let (indices, distances) =
        (Parts::new(lists.indices.host_mut()), Parts::new(lists.squared_distances.host_mut()));
    schedule.tasks().flatten_iter().for_each(|query| {
        let places = offsets[query.row] as usize..offsets[query.row + 1] as usize;
        let Some(centre) = query.position.filter(|_| !places.is_empty()) else { return };
        // SAFETY: each row has one turn, and the offsets never decrease.
        let indices = unsafe { indices.take(places.clone()) };
        search.fill(&query, indices);
        indices.sort_unstable();

        let first = search.points.offsets.as_slice()[query.member];
        if search.options.squared_distances {
            // SAFETY: as above.
            let distances = unsafe { distances.take(places) };
            for (distance, &index) in distances.iter_mut().zip(&*indices) {
                *distance =
                    squared_distance(&period, centre, search.points.point(first + index as usize));
            }
        }
        if search.options.packed_indices {
            indices.iter_mut().for_each(|index| *index += first as i64);
        }
    });
}
