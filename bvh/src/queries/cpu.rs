//! Answering queries on the host.

use std::hint::select_unpredictable;
use std::marker::PhantomData;
use std::ops::Range;
use std::slice;

use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::internal::sort_pairs;
use rayon::prelude::*;

use super::{Order, Queries};
use crate::members::member_holding;
use crate::real::{Coordinate, squared_length};
use crate::tree::{Child, LEAF, LEAF_POINTS, Node, Packed, Tree, narrow, places_of};
use crate::{AnyArray, blank};

/// A tree with fewer points stays in the cache, so its queries need no order.
const LEAST_TO_SORT: usize = 1 << 13;
/// Queries among about so many points need no order among themselves.
const UNSORTED_POINTS: usize = 128;
const QUERIES_PER_TASK: usize = 256;

pub(crate) struct Query<T> {
    pub(crate) row: usize,
    pub(crate) member: usize,
    /// `None` if it gets no neighbours.
    pub(crate) position: Option<[T; 3]>,
    pub(crate) excluded: Option<u32>,
}

/// What a walk looks for.
pub(crate) trait Search<T: Coordinate> {
    /// Only candidates below this count.
    fn bound(&self) -> T::Candidate;

    /// No point of the child is a better candidate.
    fn least_in(&self, child: &Child<T>) -> T::Candidate;

    fn scan(&mut self, points: &[Packed<T>]);
}

/// Rounding keeps order, so no point in the box is nearer along the axis.
#[inline]
pub(crate) fn gap_to<T: Coordinate>(child: &Child<T>, query: [T; 3], axis: usize) -> T {
    let (below, above) = (child.min[axis] - query[axis], query[axis] - child.max[axis]);
    let most = if below > above { below } else { above };
    if most > T::zero() { most } else { T::zero() }
}

#[inline]
pub(crate) fn least_in<T: Coordinate>(child: &Child<T>, query: [T; 3]) -> T::Candidate {
    squared_length([gap_to(child, query, 0), gap_to(child, query, 1), gap_to(child, query, 2)])
        .with_index(narrow(child.least_index))
}

/// A tree's arrays.
#[derive(Clone, Copy)]
pub(crate) struct Walker<'a, T: Coordinate> {
    tree: &'a Tree<T>,
    nodes: &'a [Node<T>],
    packed: &'a [Packed<T>],
}

impl<'a, T: Coordinate> Walker<'a, T> {
    pub(crate) fn new(tree: &'a Tree<T>) -> Self {
        Self { tree, nodes: tree.nodes.host(), packed: tree.packed.host() }
    }

    fn root(&self, member: usize) -> u32 {
        narrow(self.tree.roots.host()[member].link)
    }

    /// Has `search` scan every leaf that may hold a candidate, the nearer ones first.
    pub(crate) fn walk(&self, member: usize, search: &mut impl Search<T>) {
        self.visit(self.root(member), search);
    }

    fn visit(&self, mut link: u32, search: &mut impl Search<T>) {
        while link & LEAF == 0 {
            let [a, b] = &self.nodes[link as usize];
            let (a, b) =
                ((search.least_in(a), narrow(a.link)), (search.least_in(b), narrow(b.link)));
            let (near, far) = select_unpredictable(a.0 < b.0, (a, b), (b, a));
            if near.0 >= search.bound() {
                return;
            }
            if far.0 >= search.bound() {
                link = near.1;
                continue;
            }
            self.visit(near.1, search);
            if far.0 >= search.bound() {
                return;
            }
            link = far.1;
        }
        search.scan(&self.packed[places_of(link)]);
    }

    /// A node near the query. Nodes are numbered from left to right.
    fn locate(&self, member: usize, query: [T; 3]) -> u32 {
        let (ends, mut link) = (&self.tree.offsets.as_slice()[member..], self.root(member));
        for _ in 0..((ends[1] - ends[0]) / UNSORTED_POINTS).checked_ilog2().unwrap_or(0) {
            let [a, b] = &self.nodes[link as usize];
            link = narrow(select_unpredictable(
                least_in(a, query) < least_in(b, query),
                a.link,
                b.link,
            ));
        }
        if link & LEAF == 0 { link } else { (ends[0] / LEAF_POINTS) as u32 }
    }
}

/// Queries in the order in which they are answered.
pub(crate) struct Turns<'a, T: Coordinate> {
    queries: Queries<'a, T>,
    tree: &'a Tree<T>,
    /// The row at each turn, if they were sorted.
    rows: Option<AnyArray<u32>>,
}

impl<'a, T: Coordinate> Turns<'a, T> {
    pub(crate) fn new(cx: &AnyContext, tree: &'a Tree<T>, queries: Queries<'a, T>) -> Result<Self> {
        let (mut turns, len) = (Self { queries, tree, rows: None }, queries.cloud.len());
        if matches!(queries.order, Order::ByLeaf) && tree.packed.len() >= LEAST_TO_SORT {
            let (mut keys, mut rows) = (blank(cx.scratch(), len)?, blank(cx.scratch(), len)?);
            let (pairs, walker) =
                (keys.host_mut().par_iter_mut().zip(rows.host_mut()), Walker::new(tree));
            pairs.enumerate().for_each(|(turn, (key, row))| {
                let Query { member, position, .. } = turns.query(turn);
                (*key, *row) = (position.map_or(0, |at| walker.locate(member, at)), turn as u32);
            });
            sort_pairs(cx.scratch(), &mut keys, &mut rows, tree.nodes.len().ilog2() + 1)?;
            turns.rows = Some(rows);
        }
        Ok(turns)
    }

    fn query(&self, turn: usize) -> Query<T> {
        let Queries { cloud, order, exclude_self, picked } = self.queries;
        let row = self.rows.as_ref().map_or(turn, |rows| rows.host()[turn] as usize);
        let member = member_holding(&cloud.offsets, row);
        let (row, position, excluded) = match order {
            Order::Of(tree) => {
                let (first, own) = (cloud.offsets.as_slice()[member], tree.packed.host()[turn]);
                (
                    first + narrow(own.index) as usize,
                    own.position,
                    exclude_self.then(|| narrow(own.index)),
                )
            }
            _ if self.tree.period.shortest().is_some() => {
                (row, self.tree.period.wrap(cloud.point(row)), None)
            }
            _ => (row, cloud.point(row), None),
        };
        let is_asked = picked.has(row) && position.iter().all(|c| c.is_finite());
        Query { row, member, position: is_asked.then_some(position), excluded }
    }

    /// Calls `answer` once for each query, in parallel, with a state from `init`.
    pub(crate) fn for_each<S>(
        &self,
        init: impl Fn() -> S + Sync,
        answer: impl Fn(&mut S, &Query<T>) + Sync,
    ) {
        let len = self.queries.cloud.len();
        (0..len.div_ceil(QUERIES_PER_TASK)).into_par_iter().for_each(|task| {
            // Fetching a task's queries first lets their cache misses overlap.
            let turns = task * QUERIES_PER_TASK..len.min((task + 1) * QUERIES_PER_TASK);
            let (queries, mut state) = (Vec::from_iter(turns.map(|turn| self.query(turn))), init());
            queries.iter().for_each(|query| answer(&mut state, query));
        });
    }
}

/// An array in which each query writes its own part, whatever their order.
pub(crate) struct Parts<'a, E> {
    start: *mut E,
    len: usize,
    array: PhantomData<&'a mut [E]>,
}

// SAFETY: threads get only disjoint parts, by the contract of `take`.
unsafe impl<E: Send> Sync for Parts<'_, E> {}

impl<'a, E> Parts<'a, E> {
    pub(crate) fn new(array: &'a mut [E]) -> Self {
        Self { start: array.as_mut_ptr(), len: array.len(), array: PhantomData }
    }

    /// # Safety
    /// No other part that is taken may overlap it.
    pub(crate) unsafe fn take(&self, part: Range<usize>) -> &'a mut [E] {
        assert!(part.start <= part.end && part.end <= self.len);
        // SAFETY: it lies within the array, and the rest is the caller's promise.
        unsafe { slice::from_raw_parts_mut(self.start.add(part.start), part.len()) }
    }
}
