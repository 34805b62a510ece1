//! Either search's result, for the operators that move features along it.

use std::sync::Arc;

use cuscratch_alloc::internal::{RowsOf, Searched};
use tch::Tensor;

use crate::{Bvh, Nearest, Within};

/// A [`cuscratch_alloc::NeighborLists`] of tensors: a search's result, and whose rows some features are.
///
/// | Argument | Features have a row for | Their leading axes |
/// |---|---|---|
/// | `&found` | Each point of the tree | The points' |
/// | `found.queries()` | Each query | The queries' |
/// | `found.pairs()` | Each index, as [`Ops::gather`](crate::Ops::gather) gives them | The indices' |
///
/// One axis through all members does too. Any further axes are channels.
#[derive(Clone, Copy, Debug)]
pub struct NeighborLists<'a> {
    pub(crate) search: &'a Arc<Search>,
    pub(crate) indices: &'a Tensor,
    pub(crate) offsets: Option<&'a Tensor>,
    pub(crate) rows: RowsOf,
}

/// What a search's indices mean, and the leading axes of its arguments.
#[derive(Debug)]
pub(crate) struct Search {
    pub(crate) searched: Searched,
    pub(crate) points: Vec<usize>,
    pub(crate) queries: Vec<usize>,
}

impl Search {
    pub(super) fn new(searched: &Searched, bvh: &Bvh, queries: &[usize]) -> Arc<Self> {
        Arc::new(Self {
            searched: searched.clone(),
            points: bvh.leading.clone(),
            queries: queries.to_vec(),
        })
    }
}

impl<'a> From<&'a Nearest> for NeighborLists<'a> {
    fn from(found: &'a Nearest) -> Self {
        Self { search: &found.search, indices: &found.indices, offsets: None, rows: RowsOf::Points }
    }
}

impl<'a> From<&'a Within> for NeighborLists<'a> {
    fn from(found: &'a Within) -> Self {
        Self {
            search: &found.search,
            indices: &found.indices,
            offsets: Some(&found.offsets),
            rows: RowsOf::Points,
        }
    }
}

macro_rules! other_rows {
    ($($found:ty),*) => {$(
        impl $found {
            /// Its lists, for features with a row for each query.
            pub fn queries(&self) -> NeighborLists<'_> {
                NeighborLists { rows: RowsOf::Queries, ..self.into() }
            }

            /// Its lists, for features with a row for each index.
            pub fn pairs(&self) -> NeighborLists<'_> {
                NeighborLists { rows: RowsOf::Pairs, ..self.into() }
            }
        }
    )*};
}

other_rows!(Nearest, Within);
