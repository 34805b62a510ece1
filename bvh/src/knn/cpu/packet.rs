//! A few queries walk the tree together, one in each lane of the processor's vectors.
//!
//! Sorted queries want mostly the same nodes, so they share each node's loads and branches.

use std::hint::select_unpredictable;
use std::mem::swap;

use wide::u32x8;

use crate::lanes::{LANES, Lanes, Vector};
use crate::queries::cpu::{Query, Walker};
use crate::real::{Coordinate, squared_length};
use crate::tree::{Child, LEAF, Packed, narrow, places_of};

/// Up to this length, passing a candidate along the whole list costs less than finding its place.
const SHORT_LIST: usize = 16;

pub(super) struct Packet<'a, T: Coordinate> {
    walker: Walker<'a, T>,
    queries: [T::Vector; 3],
    /// All ones for none.
    excluded: u32x8,
    /// The distance and the index of each list's last candidate. Only those below it count.
    farthest: T::Vector,
    last_index: u32x8,
    /// A sorted list of `places` for each lane, whose free places hold `limit`.
    lists: Vec<T::Candidate>,
    places: usize,
    limit: T::Candidate,
    filled: [usize; LANES],
}

impl<'a, T: Coordinate> Packet<'a, T> {
    pub(super) fn new(walker: Walker<'a, T>, places: usize, limit: T::Candidate) -> Self {
        Self {
            walker,
            queries: [T::zero().splat(); 3],
            excluded: u32x8::default(),
            farthest: T::zero().splat(),
            last_index: u32x8::default(),
            lists: vec![limit; LANES * places],
            places,
            limit,
            filled: [0; LANES],
        }
    }

    /// The list of each of up to [`LANES`] queries, which must be of one member.
    pub(super) fn answer(&mut self, queries: &[Query<T>]) -> impl Iterator<Item = &[T::Candidate]> {
        let ((farthest, last_index), mut asked) = (T::split(self.limit), 0);
        (self.farthest, self.last_index) = (farthest.splat(), last_index.into());
        self.filled = [0; LANES];
        self.lists.fill(self.limit);
        for (lane, query) in queries.iter().enumerate() {
            let Some(position) = query.position else { continue };
            (0..3).for_each(|axis| self.queries[axis].lanes()[lane] = position[axis]);
            self.excluded.as_mut_array()[lane] = query.excluded.unwrap_or(u32::MAX);
            asked |= 1 << lane;
        }
        self.visit(self.walker.root(queries[0].member), asked);
        self.lists.chunks(self.places)
    }

    /// As [`least_in`](crate::queries::cpu::least_in), for each lane.
    #[inline(always)]
    fn least_in(&self, child: &Child<T>) -> T::Vector {
        let gap = |axis: usize| {
            let (min, max) = (child.min[axis].splat(), child.max[axis].splat());
            (min - self.queries[axis]).max(self.queries[axis] - max).max(T::zero().splat())
        };
        squared_length([gap(0), gap(1), gap(2)])
    }

    /// The lanes to which a candidate at these distances would be better than their last.
    #[inline(always)]
    fn wanting(&self, distances: T::Vector, index: T::Word) -> Lanes {
        let wins_tie = self.last_index.simd_gt(narrow(index)).to_bitmask() as Lanes;
        distances.below(self.farthest) | distances.equal(self.farthest) & wins_tie
    }

    fn visit(&mut self, mut link: u32, mut lanes: Lanes) {
        while lanes != 0 {
            if link & LEAF != 0 {
                return self.scan(&self.walker.packed[places_of(link)], lanes);
            }
            let [mut near, mut far] = self.walker.nodes[link as usize].each_ref();
            let (mut to_near, mut to_far) = (self.least_in(near), self.least_in(far));
            let mut for_near = lanes & self.wanting(to_near, near.least_index);
            let for_far = lanes & self.wanting(to_far, far.least_index);
            lanes = for_near | for_far;
            if for_near == 0 || for_far == 0 {
                link = narrow(select_unpredictable(for_far == 0, near.link, far.link));
                continue;
            }

            // The first lane that wants either child chooses the order.
            let wins_tie = narrow(far.least_index) < narrow(near.least_index);
            let mut prefer_far =
                to_far.below(to_near) | if wins_tie { to_far.equal(to_near) } else { 0 };
            if prefer_far >> lanes.trailing_zeros() & 1 != 0 {
                swap(&mut near, &mut far);
                swap(&mut to_near, &mut to_far);
                (for_near, prefer_far) = (for_far, !prefer_far);
            }
            // A lane with room in its list would want all of a child that is far from it. So it goes its
            // own way first, and comes back to that child once it has a bound.
            let late =
                for_near & prefer_far & self.last_index.simd_eq(u32::MAX).to_bitmask() as Lanes;
            self.visit(narrow(near.link), for_near & !late);
            let for_far = lanes & self.wanting(to_far, far.least_index);
            (link, lanes) = (narrow(far.link), for_far);
            if late != 0 {
                self.visit(link, lanes);
                (link, lanes) = (narrow(near.link), late & self.wanting(to_near, near.least_index));
            }
        }
    }

    fn scan(&mut self, points: &[Packed<T>], lanes: Lanes) {
        // A branch for each point would be a coin toss, so all hits are noted first.
        for points in points.chunks(LANES) {
            let (mut distances, mut hits) = ([T::zero().splat(); LANES], 0u64);
            for (place, (point, distances)) in points.iter().zip(&mut distances).enumerate() {
                let apart = |axis: usize| self.queries[axis] - point.position[axis].splat();
                *distances = squared_length([apart(0), apart(1), apart(2)]);
                let own = self.excluded.simd_eq(narrow(point.index)).to_bitmask() as Lanes;
                hits |= u64::from(lanes & !own & self.wanting(*distances, point.index))
                    << (LANES * place);
            }
            while hits != 0 {
                let hit = hits.trailing_zeros() as usize;
                let (place, lane) = (hit / LANES, hit % LANES);
                self.insert(
                    lane,
                    distances[place].lanes()[lane].with_index(narrow(points[place].index)),
                );
                hits &= hits - 1;
            }
        }
    }

    #[inline]
    fn insert(&mut self, lane: usize, mut found: T::Candidate) {
        let (list, last) = (&mut self.lists[lane * self.places..][..self.places], self.places - 1);
        if last < SHORT_LIST {
            for kept in &mut *list {
                (*kept, found) =
                    select_unpredictable(found < *kept, (found, *kept), (*kept, found));
            }
        } else if found < list[last] {
            let mut place = self.filled[lane].min(last);
            while place > 0 && found < list[place - 1] {
                list[place] = list[place - 1];
                place -= 1;
            }
            (list[place], self.filled[lane]) = (found, self.filled[lane] + 1);
        }
        (self.farthest.lanes()[lane], self.last_index.as_mut_array()[lane]) = T::split(list[last]);
    }
}
