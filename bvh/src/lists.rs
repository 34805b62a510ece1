//! Either search's result as [`NeighborLists`].

use cuscratch_alloc::internal::{RowsOf, Searched};
use cuscratch_alloc::{NeighborLists, ScratchBuffer};

use crate::{Nearest, Within};

impl<const D: usize, O: ScratchBuffer, T> Nearest<D, O, T> {
    /// Its lists, for features with a row for each query.
    pub fn queries(&self) -> NeighborLists<'_> {
        self.search.lists(self.indices.view(), None, RowsOf::Queries)
    }

    /// Its lists, for features with a row for each index.
    pub fn pairs(&self) -> NeighborLists<'_> {
        self.search.lists(self.indices.view(), None, RowsOf::Pairs)
    }

    #[doc(hidden)]
    pub fn search(&self) -> &Searched {
        &self.search
    }
}

impl<O: ScratchBuffer, T> Within<O, T> {
    fn lists(&self, rows: RowsOf) -> NeighborLists<'_> {
        self.search.lists(self.indices.view(), Some(self.offsets.view()), rows)
    }

    /// Its lists, for features with a row for each query.
    pub fn queries(&self) -> NeighborLists<'_> {
        self.lists(RowsOf::Queries)
    }

    /// Its lists, for features with a row for each index.
    pub fn pairs(&self) -> NeighborLists<'_> {
        self.lists(RowsOf::Pairs)
    }

    #[doc(hidden)]
    pub fn search(&self) -> &Searched {
        &self.search
    }
}

impl<'a, const D: usize, O: ScratchBuffer, T> From<&'a Nearest<D, O, T>> for NeighborLists<'a> {
    fn from(found: &'a Nearest<D, O, T>) -> Self {
        found.search.lists(found.indices.view(), None, RowsOf::Points)
    }
}

impl<'a, O: ScratchBuffer, T> From<&'a Within<O, T>> for NeighborLists<'a> {
    fn from(found: &'a Within<O, T>) -> Self {
        found.lists(RowsOf::Points)
    }
}
