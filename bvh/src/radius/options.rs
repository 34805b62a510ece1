//! What a caller can choose about a radius search.

/// Settings of [`radius_search`](crate::radius_search). By default none is set.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct RadiusOptions {
    /// Also return the squared distances.
    pub squared_distances: bool,
    /// Leave out the point that is the query. Other points at the same place stay. It is only for
    /// [`radius_search_of_points`](crate::radius_search_of_points).
    pub exclude_self: bool,
    /// Count indices through the whole batch, so that they index its packed points.
    pub packed_indices: bool,
    /// Give the result room for exactly this many pairs, and so do not wait for the host to size it.
    ///
    /// The first query whose neighbours do not all fit gets none, nor do those after it. Unused places
    /// have the index -1 and an infinite distance.
    pub capacity: Option<usize>,
}

impl RadiusOptions {
    /// Sets [`Self::squared_distances`].
    #[must_use]
    pub fn with_squared_distances(self) -> Self {
        Self { squared_distances: true, ..self }
    }

    /// Sets [`Self::exclude_self`].
    #[must_use]
    pub fn with_exclude_self(self) -> Self {
        Self { exclude_self: true, ..self }
    }

    /// Sets [`Self::packed_indices`].
    #[must_use]
    pub fn with_packed_indices(self) -> Self {
        Self { packed_indices: true, ..self }
    }

    /// Sets [`Self::capacity`].
    #[must_use]
    pub fn with_capacity(self, pairs: usize) -> Self {
        Self { capacity: Some(pairs), ..self }
    }
}
