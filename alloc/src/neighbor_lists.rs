//! The result of a search for neighbours, as the operators see it that move features along it.

use crate::{Offsets, View};

/// A list of points for each query. An entry of a list is a *pair*, of a query and a point.
///
/// It also says whose rows some features are. A reference to either search's result converts to this, for features of
/// the points. That result's `queries` and `pairs` give it for features of those.
///
/// An index of -1 is padding, as is any other that names no point of the query's member.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct NeighborLists<'a> {
    #[doc(hidden)]
    pub search: &'a Searched,
    #[doc(hidden)]
    pub indices: View<'a, i64>,
    /// `None` if all lists are equally long.
    #[doc(hidden)]
    pub starts: Option<View<'a, i64>>,
    #[doc(hidden)]
    pub rows: RowsOf,
}

/// What a search's indices mean.
#[derive(Clone, Debug)]
pub struct Searched {
    /// Those of the tree.
    pub points: Offsets,
    /// With as many members.
    pub queries: Offsets,
    /// Whether they count through the whole batch.
    pub is_packed: bool,
}

/// What features have a row for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RowsOf {
    /// Those that were searched.
    Points,
    /// Those that asked.
    Queries,
    /// The entries of the lists, padding included.
    Pairs,
}

impl Searched {
    /// With the arrays that the search gave.
    pub fn lists<'a>(
        &'a self,
        indices: View<'a, i64>,
        starts: Option<View<'a, i64>>,
        rows: RowsOf,
    ) -> NeighborLists<'a> {
        NeighborLists { search: self, indices, starts, rows }
    }
}
