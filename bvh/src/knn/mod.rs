//! The nearest points, exactly.

pub(crate) mod cpu;
pub(crate) mod cuda;
mod extremes;

use cuscratch_alloc::internal::Searched;
use cuscratch_alloc::{
    Allocator, AnyBuffer, AnyContext, Buffer, Context, DeviceBuffer, Error, Ragged, Result,
    ScratchBuffer,
};
use cuscratch_kernel::internal::Alarm;
use derive_setters::Setters;

use crate::members::Cloud;
use crate::queries::{Order, Queries, check_radius, check_sizes};
use crate::real::Coordinate;
use crate::tree::Tree;
use crate::{AnyArray, Bvh, blank};

/// The most neighbours that a query can ask for.
pub const MAX_K: usize = 256;

/// Settings of [`knn`] and [`knn_of_points`].
#[derive(Clone, Copy, Debug, Setters)]
#[setters(prefix = "with_", strip_option)]
#[non_exhaustive]
pub struct KnnOptions {
    /// Also return the neighbours' positions.
    #[setters(bool)]
    pub positions: bool,
    /// Answer the queries in the tree's order, which is faster unless they are coherent already. It
    /// is on by default, and changes no result.
    pub sort_queries: bool,
    /// Keep only neighbours whose squared distance is at most `radius * radius`, and count them. It
    /// is rounded to the points' type.
    #[setters(into)]
    pub radius: Option<f64>,
    /// Leave out the point that is the query. Other points at the same place stay. It is only for
    /// [`knn_of_points`].
    #[setters(bool)]
    pub exclude_self: bool,
    /// Count indices through the whole batch, so that they index its packed points.
    #[setters(bool)]
    pub packed_indices: bool,
    /// With a radius: also say which queries have more than `k` points within it.
    #[setters(bool)]
    pub truncation: bool,
}

impl Default for KnnOptions {
    fn default() -> Self {
        Self {
            positions: false,
            sort_queries: true,
            radius: None,
            exclude_self: false,
            packed_indices: false,
            truncation: false,
        }
    }
}

/// `k` neighbours for each query, in ascending order of squared distance and then of index.
///
/// Distances whose squares overflow or vanish in the points' type still come in their true order.
///
/// A place that a radius leaves empty has the index -1, an infinite distance, and the position 0.
#[derive(Debug)]
#[non_exhaustive]
pub struct Nearest<const D: usize, O: ScratchBuffer = DeviceBuffer, T = f32> {
    /// They count from the first point of the query's member, unless [`KnnOptions::packed_indices`].
    pub indices: Buffer<i64, O>,
    /// `dx * dx + dy * dy + dz * dz` in the points' type, left to right, and not fused.
    pub squared_distances: Buffer<T, O>,
    /// If [`KnnOptions::positions`] asked for them.
    pub positions: Option<Buffer<[T; D], O>>,
    /// With a [`KnnOptions::radius`]: how many of each query's places are filled.
    pub counts: Option<Buffer<u32, O>>,
    /// If [`KnnOptions::truncation`] asked for it: 1 for each query that was cut short, and else 0.
    /// [`radius_search`](crate::radius_search) gives all of a query's neighbours.
    pub truncated: Option<Buffer<u8, O>>,
    pub(crate) search: Searched,
}

/// The `k` points nearest to each query, among those of its own member, for `k` up to [`MAX_K`].
///
/// The result equals a full scan, bit for bit. Without a radius, a member that has queries and
/// fewer than `k` points is an error that names it. Sorting takes about 18 bytes of scratch for
/// each query. See the [crate]'s example.
pub fn knn<'a, const D: usize, T: Coordinate, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    tree: &Bvh<D, impl ScratchBuffer, T>,
    queries: impl Into<Ragged<'a, [T; D]>>,
    k: usize,
    options: KnnOptions,
) -> Result<Nearest<D, O, T>> {
    let cloud = Cloud::new("queries", queries.into(), cx.stream())?;
    let queries =
        Queries::apart(&cloud, options.sort_queries, options.exclude_self, "knn_of_points")?;
    let cx = cx.erase();
    let mut alarm = Alarm::new(&cx)?;
    let found = search(&cx, &tree.tree, queries, k, options, cx.output(), &mut alarm)?;
    alarm.wait(|| queries.find_non_finite())?;
    found.into_nearest(options)
}

/// [`knn`] with the tree's own points as the queries. It needs no sorting, and never waits.
///
/// ```
/// # use cuscratch_alloc::{Context, Stream};
/// # use cuscratch_bvh::{self as bvh, KnnOptions};
/// # let cx = Context::new(Stream::host());
/// let tree = bvh::build(&cx, &[[0.0f32, 0.0], [1.0, 0.0], [5.0, 0.0]])?;
/// let options = KnnOptions::default().with_exclude_self().with_radius(2.0);
/// assert_eq!(bvh::knn_of_points(&cx, &tree, 1, options)?.indices.to_vec()?, [1, 0, -1]);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn knn_of_points<const D: usize, T: Coordinate, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    tree: &Bvh<D, impl ScratchBuffer, T>,
    k: usize,
    options: KnnOptions,
) -> Result<Nearest<D, O, T>> {
    let (tree, cx) = (&tree.tree, cx.erase());
    let points = tree.points(cx.stream())?;
    let queries =
        Queries { exclude_self: options.exclude_self, ..Queries::new(&points, Order::Of(tree)) };
    search(&cx, tree, queries, k, options, cx.output(), &mut Alarm::off())?.into_nearest(options)
}

/// What was not asked for is empty.
pub(crate) struct Found<T = f32> {
    pub(crate) indices: AnyArray<i64>,
    pub(crate) squared_distances: AnyArray<T>,
    positions: AnyArray<T>,
    counts: AnyArray<u32>,
    truncated: AnyArray<u8>,
    search: Searched,
}

impl<T: Coordinate> Found<T> {
    pub(crate) fn into_nearest<const D: usize, O: ScratchBuffer>(
        self,
        options: KnnOptions,
    ) -> Result<Nearest<D, O, T>> {
        Ok(Nearest {
            indices: self.indices.downcast()?,
            squared_distances: self.squared_distances.downcast()?,
            positions: options.positions.then(|| self.positions.cast()?.downcast()).transpose()?,
            counts: options.radius.map(|_| self.counts.downcast()).transpose()?,
            truncated: options.truncation.then(|| self.truncated.downcast()).transpose()?,
            search: self.search,
        })
    }
}

/// A checked search.
#[derive(Clone, Copy)]
struct Search<'a, T: Coordinate> {
    tree: &'a Tree<T>,
    points: &'a Cloud<'a, T>,
    queries: Queries<'a, T>,
    k: usize,
    options: KnnOptions,
}

impl<T: Coordinate> Search<'_, T> {
    /// The greatest squared distance that counts.
    fn farthest(&self) -> T {
        let radius = self.options.radius.map_or(T::infinity(), T::nearest);
        radius * radius
    }
}

pub(crate) fn check_k(k: usize) -> Result<()> {
    if !(1..=MAX_K).contains(&k) {
        return Err(Error::invalid("k", format!("{k} is not from 1 to {MAX_K}")));
    }
    Ok(())
}

/// The indices are a result, and the rest comes from `allocator`. The caller must wait for `alarm`.
pub(crate) fn search<T: Coordinate>(
    cx: &AnyContext,
    tree: &Tree<T>,
    queries: Queries<'_, T>,
    k: usize,
    options: KnnOptions,
    allocator: &Allocator<AnyBuffer>,
    alarm: &mut Alarm<'_>,
) -> Result<Found<T>> {
    check_k(k)?;
    options.radius.map(T::nearest).map_or(Ok(()), check_radius)?;
    if options.truncation && options.radius.is_none() {
        return Err(Error::invalid("truncation", "it needs a radius"));
    }
    tree.refuse_period()?;
    let (points, rows) = (tree.points(cx.stream())?, queries.cloud.len());
    let needed = if options.radius.is_some() { 0 } else { k + usize::from(queries.exclude_self) };
    check_sizes(
        &points,
        queries.cloud,
        needed,
        "with a radius, which may be infinite, short lists are padded",
    )?;

    let mut found = Found {
        indices: blank(cx.output(), rows * k)?,
        squared_distances: blank(allocator, rows * k)?,
        positions: blank(allocator, rows * k * tree.dimensions * usize::from(options.positions))?,
        counts: blank(allocator, rows * usize::from(options.radius.is_some()))?,
        truncated: blank(allocator, rows * usize::from(options.truncation))?,
        search: queries.among(tree, options.packed_indices),
    };
    let search = Search { tree, points: &points, queries, k, options };
    match cx.stream().queue() {
        None => cpu::search(cx, &search, &mut found)?,
        Some(_) => cuda::search(cx, &search, &mut found, alarm)?,
    }
    Ok(found)
}
