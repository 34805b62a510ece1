//! Answering queries on the host.

use std::hint::select_unpredictable;

use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::sort_pairs;
use rayon::prelude::*;

use super::{Order, Queries};
use crate::members::member_holding;
use crate::real::{Coordinate, squared_length};
use crate::tree::{Child, LEAF, LEAF_POINTS, Node, Packed, Tree, narrow, places_of};
use crate::{AnyArray, blank};

/// In a tree with fewer points, all queries want much the same leaves, so they need no order.
const LEAST_TO_SORT: usize = 64;
const QUERIES_PER_TASK: usize = 256;

pub(crate) struct Query<T> {
    pub(crate) row: usize,
    pub(crate) member: usize,
    /// `None` if it gets no neighbours.
    pub(crate) position: Option<[T; 3]>,
    pub(crate) excluded: Option<u32>,
}

/// Rounding keeps order, so no point in the box is nearer along the axis.
#[inline]
pub(crate) fn gap_to<T: Coordinate>(child: &Child<T>, axis: usize, at: T) -> T {
    let (below, above) = (child.min[axis] - at, at - child.max[axis]);
    let most = if below > above { below } else { above };
    if most > T::zero() { most } else { T::zero() }
}

/// No point in the box has a lower squared distance.
#[inline]
pub(crate) fn least_in<T: Coordinate>(child: &Child<T>, [x, y, z]: [T; 3]) -> T {
    squared_length([gap_to(child, 0, x), gap_to(child, 1, y), gap_to(child, 2, z)])
}

/// A tree's arrays.
#[derive(Clone, Copy)]
pub(crate) struct Walker<'a, T: Coordinate> {
    tree: &'a Tree<T>,
    pub(crate) nodes: &'a [Node<T>],
    pub(crate) packed: &'a [Packed<T>],
}

impl<'a, T: Coordinate> Walker<'a, T> {
    pub(crate) fn new(tree: &'a Tree<T>) -> Self {
        Self { tree, nodes: tree.nodes.host(), packed: tree.packed.host() }
    }

    pub(crate) fn root(&self, member: usize) -> u32 {
        narrow(self.tree.roots.host()[member].link)
    }

    /// For each query, a place in the tree's order that is near it. They must be of one member.
    fn locate(&self, queries: &[Query<T>], places: &mut [u32]) {
        places.fill(self.root(queries[0].member));
        // Level by level, so that no step waits for the one before it.
        let mut is_moving = true;
        while std::mem::take(&mut is_moving) {
            for (link, query) in
                places.iter_mut().zip(queries).filter(|(link, _)| **link & LEAF == 0)
            {
                let ([a, b], at) =
                    (&self.nodes[*link as usize], query.position.unwrap_or([T::zero(); 3]));
                *link = narrow(select_unpredictable(
                    least_in(a, at) <= least_in(b, at),
                    a.link,
                    b.link,
                ));
                is_moving = true;
            }
        }
        places.iter_mut().for_each(|link| *link = places_of(*link).start as u32);
    }
}

/// Queries in the order in which they are answered.
pub(crate) struct Schedule<'a, T: Coordinate> {
    queries: Queries<'a, T>,
    tree: &'a Tree<T>,
    /// The row at each turn, if they were sorted.
    rows: Option<AnyArray<u32>>,
}

impl<'a, T: Coordinate> Schedule<'a, T> {
    pub(crate) fn new(cx: &AnyContext, tree: &'a Tree<T>, queries: Queries<'a, T>) -> Result<Self> {
        let (mut schedule, len) = (Self { queries, tree, rows: None }, queries.cloud.len());
        if matches!(queries.order, Order::ByLeaf) && tree.packed.len() >= LEAST_TO_SORT {
            let (mut keys, mut rows) = (blank(cx.scratch(), len)?, blank(cx.scratch(), len)?);
            let (tasks, walker) =
                (keys.host_mut().par_chunks_mut(QUERIES_PER_TASK), Walker::new(tree));
            schedule.tasks().zip(tasks).for_each(|(queries, mut keys)| {
                for queries in queries.chunk_by(|a, b| a.member == b.member) {
                    let keys = keys.split_off_mut(..queries.len()).expect("each query has one");
                    walker.locate(queries, keys);
                    keys.iter_mut().for_each(|key| *key /= LEAF_POINTS as u32);
                }
            });
            rows.host_mut().iter_mut().zip(0..).for_each(|(row, turn)| *row = turn);
            sort_pairs(
                cx.scratch(),
                &mut keys,
                &mut rows,
                (tree.packed.len() / LEAF_POINTS).ilog2() + 1,
            )?;
            schedule.rows = Some(rows);
        }
        Ok(schedule)
    }

    fn query(&self, turn: usize) -> Query<T> {
        let Queries { cloud, order, exclude_self, picked, .. } = self.queries;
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

    /// All queries, in runs. Fetching a run first lets its cache misses overlap.
    pub(crate) fn tasks(&self) -> impl IndexedParallelIterator<Item = Vec<Query<T>>> {
        let len = self.queries.cloud.len();
        (0..len).into_par_iter().step_by(QUERIES_PER_TASK).map(move |first| {
            Vec::from_iter((first..len.min(first + QUERIES_PER_TASK)).map(|turn| self.query(turn)))
        })
    }
}
