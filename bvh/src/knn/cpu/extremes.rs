//! The twin of `extremes.cu`.

use rayon::prelude::*;

use crate::knn::extremes::{Zone, scale_log2};
use crate::knn::{Found, Search};
use crate::members::member_holding;
use crate::queries::cpu::Walker;
use crate::real::{Coordinate, squared_distance, squared_length};
use crate::tree::{Child, LEAF, narrow, places_of};

/// The search for the points of one zone.
struct Pass<'a, T: Coordinate> {
    walker: Walker<'a, T>,
    query: [T; 3],
    excluded: Option<u32>,
    zone: Zone,
    /// What coordinates are scaled by, and then their differences.
    before: T,
    after: T,
    /// The best so far, in order. An empty place holds the first bound.
    best: Vec<T::Candidate>,
}

impl<T: Coordinate> Pass<'_, T> {
    fn gap(&self, from: T, to: T) -> T {
        (to * self.before - from * self.before) * self.after
    }

    fn bound(&self) -> T::Candidate {
        self.best[self.best.len() - 1]
    }

    fn least_in(&self, child: &Child<T>) -> T::Candidate {
        let gaps = [0, 1, 2].map(|i| {
            let below = self.gap(self.query[i], child.min[i]);
            below.max(self.gap(child.max[i], self.query[i])).max(T::zero())
        });
        squared_length(gaps).with_index(narrow(child.least_index))
    }

    fn visit(&mut self, link: u32) {
        if link & LEAF == 0 {
            let children = &self.walker.nodes[link as usize];
            let [a, b] = children.map(|child| (self.least_in(&child), narrow(child.link)));
            for (least, link) in [a.min(b), a.max(b)] {
                if least < self.bound() {
                    self.visit(link);
                }
            }
            return;
        }
        for point in &self.walker.packed[places_of(link)] {
            let index = narrow(point.index);
            let gaps = [0, 1, 2].map(|i| self.gap(self.query[i], point.position[i]));
            let found = squared_length(gaps).with_index(index);
            let zone = Zone::of(squared_distance(self.query, point.position));
            if zone == self.zone && Some(index) != self.excluded && found < self.bound() {
                self.best.pop();
                self.best.insert(self.best.partition_point(|&kept| kept < found), found);
            }
        }
    }
}

pub(super) fn mend<T: Coordinate>(search: &Search<'_, T>, found: &mut Found<T>) {
    let (Search { points, queries, k, .. }, one) = (*search, T::one());
    let up = T::nearest(2f64.powi(scale_log2(T::DTYPE)));
    let lists = found.indices.host_mut().par_chunks_mut(k);
    let lists = lists.zip(found.squared_distances.host_mut().par_chunks_mut(k)).enumerate();
    lists.for_each(|(row, (indices, distances))| {
        if [distances[0], distances[k - 1]].map(Zone::of) == [Zone::Normal; 2] {
            return;
        }
        let (query, member) =
            (queries.cloud.point(row), member_holding(&queries.cloud.offsets, row));
        let first = points.offsets.as_slice()[member];
        let is_in_doubt = |(&index, &squared): (&i64, &T)| match Zone::of(squared) {
            Zone::Vanished => points.point(first + index as usize) != query,
            Zone::Normal => false,
            Zone::Overflowed => index >= 0,
        };
        if !indices.iter().zip(&*distances).any(is_in_doubt) {
            return;
        }

        let mut places = indices.iter_mut().zip(distances);
        for (zone, before, after, most) in [
            (Zone::Vanished, one, up, T::min_positive_value() + T::min_positive_value()),
            (Zone::Normal, one, one, T::max_value()),
            (Zone::Overflowed, up.recip(), one, T::infinity()),
        ] {
            if places.len() == 0 {
                break;
            }
            let (walker, scale) = (Walker::new(search.tree), before * after);
            let bound = (search.farthest().min(most) * scale * scale).with_index(u32::MAX);
            let excluded = queries.exclude_self.then(|| (row - first) as u32);
            let best = vec![bound; places.len()];
            let mut pass = Pass { walker, query, excluded, zone, before, after, best };
            pass.visit(walker.root(member));
            let kept = pass.best.into_iter().take_while(|&kept| kept < bound).map(T::split);
            for ((squared, point), (index, distance)) in kept.zip(&mut places) {
                (*index, *distance) = (point.into(), squared / scale / scale);
            }
        }
        places.for_each(|(index, distance)| (*index, *distance) = (-1, T::infinity()));
    });
}
