//! A search's lists, checked, and turned round.

use std::ops::Range;

use cuscratch_alloc::internal::{RowsOf, Searched};
use cuscratch_alloc::{AnyContext, Error, Fenced, NeighborLists, Result, Stream};
use cuscratch_kernel::internal::{Groups, NO_ROW, blank, check_len};
use rayon::prelude::*;

use super::cuda;
use crate::AnyArray;

/// The most that the sort takes.
const MOST_PAIRS: usize = (1 << 30) - 1;

pub(super) struct Lists<'a> {
    pub(super) search: &'a Searched,
    pub(super) indices: Fenced<'a, i64>,
    pub(super) starts: Option<Fenced<'a, i64>>,
    pub(super) rows_of: RowsOf,
}

/// For each pair, in scratch.
pub(super) struct Named {
    /// Its row of the features, or [`NO_ROW`] for padding.
    pub(super) rows: AnyArray<u32>,
    pub(super) queries: AnyArray<u32>,
}

impl<'a> Lists<'a> {
    pub(super) fn new(lists: NeighborLists<'a>, stream: &'a Stream) -> Result<Self> {
        let (pairs, queries) = (lists.indices.len(), lists.search.queries.total());
        match lists.starts {
            Some(starts) => check_len("offsets", starts.len(), &[queries + 1])?,
            None => check_len("indices", pairs, &[queries, pairs / queries.max(1)])?,
        }
        if pairs > MOST_PAIRS {
            return Err(Error::invalid(
                "lists",
                "they have 2^30 pairs or more; search for fewer queries at a time",
            ));
        }
        Ok(Self {
            search: lists.search,
            indices: lists.indices.fence("indices", stream)?,
            starts: lists.starts.map(|starts| starts.fence("offsets", stream)).transpose()?,
            rows_of: lists.rows,
        })
    }

    pub(super) fn queries(&self) -> usize {
        self.search.queries.total()
    }

    pub(super) fn pairs(&self) -> usize {
        self.indices.len()
    }

    /// Of the features.
    pub(super) fn rows(&self) -> usize {
        match self.rows_of {
            RowsOf::Points => self.search.points.total(),
            RowsOf::Queries => self.queries(),
            RowsOf::Pairs => self.pairs(),
        }
    }

    /// On the host: a query's pairs.
    fn list_of(&self, query: usize) -> Range<usize> {
        let start = |query: usize| match &self.starts {
            Some(starts) => (starts.host()[query] as usize).min(self.pairs()),
            None => query * (self.pairs() / self.queries()),
        };
        start(query)..start(query + 1)
    }

    /// On the host: each of a query's pairs that is no padding, and its row of the features.
    pub(super) fn entries(&self, query: usize) -> impl Iterator<Item = (usize, usize)> {
        let Searched { points, queries, is_packed } = self.search;
        let member = queries.as_slice().partition_point(|&start| start <= query) - 1;
        let [first, end] = [member, member + 1].map(|at| points.as_slice()[at] as i64);
        let own = if *is_packed { first..end } else { 0..end - first };
        self.list_of(query).filter_map(move |pair| {
            let index = Some(self.indices.host()[pair]).filter(|index| own.contains(index))?;
            let row = match self.rows_of {
                RowsOf::Points => (first + index - own.start) as usize,
                RowsOf::Queries => query,
                RowsOf::Pairs => pair,
            };
            Some((pair, row))
        })
    }

    pub(super) fn name(&self, cx: &AnyContext) -> Result<Named> {
        let mut named = Named {
            rows: blank(cx.scratch(), self.pairs())?,
            queries: blank(cx.scratch(), self.pairs())?,
        };
        if cx.stream().queue().is_some() {
            return cuda::name(cx, self, &mut named).map(|()| named);
        }
        let (rows, queries) = (named.rows.host_mut(), named.queries.host_mut());
        rows.par_iter_mut().for_each(|row| *row = NO_ROW);
        for query in 0..self.queries() {
            self.entries(query)
                .for_each(|(pair, row)| (rows[pair], queries[pair]) = (row as u32, query as u32));
        }
        Ok(named)
    }

    /// The pairs that have each row of the features, in ascending order.
    pub(super) fn by_row(&self, cx: &AnyContext, named: &Named) -> Result<Groups> {
        Groups::new(cx.scratch(), &named.rows, self.rows() as u32)
    }
}
