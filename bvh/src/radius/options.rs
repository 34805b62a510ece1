//! What a caller can choose about a radius search.

use derive_setters::Setters;

/// Settings of [`radius_search`](crate::radius_search). By default none is set.
#[derive(Clone, Copy, Debug, Default, Setters)]
#[setters(prefix = "with_", strip_option)]
#[non_exhaustive]
pub struct RadiusOptions {
    /// Also return the squared distances.
    #[setters(bool)]
    pub squared_distances: bool,
    /// Leave out the point that is the query. Other points at the same place stay. It is only for
    /// [`radius_search_of_points`](crate::radius_search_of_points).
    #[setters(bool)]
    pub exclude_self: bool,
    /// Count indices through the whole batch, so that they index its packed points.
    #[setters(bool)]
    pub packed_indices: bool,
    /// Keep at most this many neighbours for each query: those of the lowest indices, as PointNet++'s ball query does.
    /// For the nearest ones, give [`knn`](crate::knn) a radius.
    pub max_neighbors: Option<usize>,
    /// Give the result room for exactly this many pairs, and so do not wait for the host to size it.
    ///
    /// The first query whose neighbours do not all fit gets none, nor do those after it. Unused places
    /// have the index -1 and an infinite distance.
    pub capacity: Option<usize>,
}
