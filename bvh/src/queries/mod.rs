//! What all searches share: their queries, the order to answer them in, and the walk down the tree.

pub(crate) mod cpu;
pub(crate) mod cuda;
pub(crate) mod hard;

use cuscratch_alloc::internal::Searched;
use cuscratch_alloc::{Error, Offsets, Result};

use crate::members::{Cloud, Picked};
use crate::real::Coordinate;
use crate::tree::Tree;

#[derive(Clone, Copy)]
pub(crate) struct Queries<'a, T: Coordinate = f32> {
    pub(crate) cloud: &'a Cloud<'a, T>,
    pub(crate) order: Order<'a, T>,
    /// Whether each is a point of the tree that is searched, and not its own neighbour.
    pub(crate) exclude_self: bool,
    /// The others get no neighbours, and need not be finite.
    pub(crate) picked: Picked<'a>,
    /// Whether distances whose squares overflow or vanish are told apart, or count as ties.
    pub(crate) ranks_extremes: bool,
}

/// Queries that follow each other should walk one part of the tree.
#[derive(Clone, Copy)]
pub(crate) enum Order<'a, T: Coordinate> {
    AsGiven,
    ByLeaf,
    /// That of a fenced tree over the queries.
    Of(&'a Tree<T>),
}

impl<'a, T: Coordinate> Queries<'a, T> {
    pub(crate) fn new(cloud: &'a Cloud<'a, T>, order: Order<'a, T>) -> Self {
        Self { cloud, order, exclude_self: false, picked: Picked::default(), ranks_extremes: true }
    }

    /// Some that are not the tree's own points, which only `of_own_points` may leave out.
    pub(crate) fn apart(
        cloud: &'a Cloud<'a, T>,
        sorts: bool,
        exclude_self: bool,
        of_own_points: &str,
    ) -> Result<Self> {
        if exclude_self {
            return Err(Error::invalid(
                "exclude_self",
                format!("it is only for `{of_own_points}`"),
            ));
        }
        Ok(Self::new(cloud, if sorts { Order::ByLeaf } else { Order::AsGiven }))
    }

    /// Fails on the first that is picked and not finite. It copies them all, so it is for errors.
    /// What the indices of a search in `tree` mean.
    pub(crate) fn among(&self, tree: &Tree<T>, is_packed: bool) -> Searched {
        Searched {
            points: tree.offsets.clone(),
            queries: Offsets::clone(&self.cloud.offsets),
            is_packed,
        }
    }

    pub(crate) fn find_non_finite(&self) -> Result<()> {
        if self.picked.0.is_none() {
            return self.cloud.find_non_finite();
        }
        let (is_picked, all) = (self.picked.to_test()?, self.cloud.coordinates.to_vec()?);
        let mut rows = all.chunks(self.cloud.dimensions).enumerate();
        let bad = rows.find(|(row, point)| is_picked(*row) && !point.iter().all(|c| c.is_finite()));
        bad.map_or(Ok(()), |(row, _)| Err(Error::non_finite(self.cloud.argument, row)))
    }
}

/// Fails unless the queries make as many members as a tree with these offsets.
pub(crate) fn check_members<T: Coordinate>(queries: &Cloud<'_, T>, tree: &Offsets) -> Result<()> {
    queries.offsets.check_members(queries.argument, "the tree", tree.members())
}

/// Fails unless each member that has queries has `needed` points. The error ends with `advice`.
pub(crate) fn check_sizes<T: Coordinate>(
    points: &Cloud<'_, T>,
    queries: &Cloud<'_, T>,
    needed: usize,
    advice: &str,
) -> Result<()> {
    check_members(queries, &points.offsets)?;
    let mut sizes = points.offsets.ranges().zip(queries.offsets.ranges()).enumerate();
    let short = sizes.find(|(_, (points, queries))| !queries.is_empty() && points.len() < needed);
    short.map_or(Ok(()), |(member, (points, _))| {
        let reason =
            format!("member {member} has {} points, and needs {needed}; {advice}", points.len());
        Err(Error::invalid("k", reason))
    })
}

/// A search compares squares, so the radius must have one. The largest number means no limit.
pub(crate) fn check_radius<T: Coordinate>(radius: T) -> Result<()> {
    if radius.is_nan() || radius < T::zero() {
        return Err(Error::invalid("radius", format!("{radius} is not 0 or more")));
    }
    if !radius.is_zero() && radius < T::max_value() && !(radius * radius).is_normal() {
        let reason = format!(
            "the square of {radius:?} is beyond {}; give the points in another unit",
            std::any::type_name::<T>()
        );
        return Err(Error::invalid("radius", reason));
    }
    Ok(())
}
