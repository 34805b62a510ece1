//! The nearest points, exactly.

mod cpu;
mod cuda;

use cuscratch_alloc::{
    Allocator, AnyBuffer, AnyContext, Buffer, Context, DeviceBuffer, Error, Ragged, Result,
    ScratchBuffer,
};
use cuscratch_kernel::internal::Alarm;

use crate::samples::Cloud;
use crate::tree::Tree;
use crate::{AnyArray, Bvh, blank};

/// The most neighbours that a query can ask for.
pub const MAX_K: usize = 64;

/// Settings of [`knn`] and [`knn_of_points`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct KnnOptions {
    /// Also return the neighbours' positions.
    pub positions: bool,
    /// Answer the queries in the tree's order, which is faster unless they are coherent already. It
    /// is on by default, and changes no result.
    pub sort_queries: bool,
    /// Keep only neighbours whose squared distance is at most `radius * radius`, and count them.
    pub radius: Option<f32>,
    /// Leave out the point that is the query. Other points at the same place stay. It is only for
    /// [`knn_of_points`].
    pub exclude_self: bool,
}

impl Default for KnnOptions {
    fn default() -> Self {
        Self { positions: false, sort_queries: true, radius: None, exclude_self: false }
    }
}

impl KnnOptions {
    /// Sets [`Self::positions`].
    #[must_use]
    pub fn with_positions(self) -> Self {
        Self { positions: true, ..self }
    }

    /// Clears [`Self::sort_queries`].
    #[must_use]
    pub fn without_sorting(self) -> Self {
        Self { sort_queries: false, ..self }
    }

    /// Sets [`Self::radius`].
    #[must_use]
    pub fn with_radius(self, radius: f32) -> Self {
        Self { radius: Some(radius), ..self }
    }

    /// Sets [`Self::exclude_self`].
    #[must_use]
    pub fn excluding_self(self) -> Self {
        Self { exclude_self: true, ..self }
    }
}

/// `k` neighbours for each query, in ascending order of squared distance and then of index.
///
/// A place that a radius leaves empty has the index -1, an infinite distance, and the position 0.
#[derive(Debug)]
#[non_exhaustive]
pub struct Nearest<const D: usize, O: ScratchBuffer = DeviceBuffer> {
    /// They count from the first point of the query's sample.
    pub indices: Buffer<i64, O>,
    /// `dx * dx + dy * dy + dz * dz` in f32, left to right, and not fused.
    pub squared_distances: Buffer<f32, O>,
    /// If [`KnnOptions::positions`] asked for them.
    pub positions: Option<Buffer<[f32; D], O>>,
    /// With a [`KnnOptions::radius`]: how many of each query's places are filled.
    pub counts: Option<Buffer<u32, O>>,
}

/// The `k` points nearest to each query, among those of its own sample, for `k` up to [`MAX_K`].
///
/// The result equals a full scan, bit for bit. Without a radius, a sample that has queries and
/// fewer than `k` points is an error that names it. Sorting takes about 18 bytes of scratch for
/// each query. See the [crate]'s example.
pub fn knn<'a, const D: usize, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    tree: &Bvh<D, impl ScratchBuffer>,
    queries: impl Into<Ragged<'a, [f32; D]>>,
    k: usize,
    options: KnnOptions,
) -> Result<Nearest<D, O>> {
    let (queries, cx) = (Cloud::new("queries", queries.into(), cx.stream())?, cx.erase());
    let mut alarm = Alarm::new(&cx)?;
    let found = search(&cx, &tree.tree, Some(&queries), k, options, cx.output(), &mut alarm)?;
    alarm.wait(|| queries.find_non_finite())?;
    found.into_nearest(options)
}

/// [`knn`] with the tree's own points as the queries. It needs no sorting, and never waits.
///
/// ```
/// # use cuscratch_alloc::{Context, Stream};
/// # use cuscratch_bvh::{self as bvh, KnnOptions};
/// # let cx = Context::new(Stream::host());
/// let tree = bvh::build(&cx, &[[0.0, 0.0], [1.0, 0.0], [5.0, 0.0]])?;
/// let options = KnnOptions::default().excluding_self().with_radius(2.0);
/// assert_eq!(bvh::knn_of_points(&cx, &tree, 1, options)?.indices.to_vec()?, [1, 0, -1]);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn knn_of_points<const D: usize, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    tree: &Bvh<D, impl ScratchBuffer>,
    k: usize,
    options: KnnOptions,
) -> Result<Nearest<D, O>> {
    let cx = cx.erase();
    search(&cx, &tree.tree, None, k, options, cx.output(), &mut Alarm::off())?.into_nearest(options)
}

/// What was not asked for is empty.
pub(crate) struct Found {
    pub(crate) indices: AnyArray<i64>,
    pub(crate) squared_distances: AnyArray<f32>,
    positions: AnyArray<f32>,
    counts: AnyArray<u32>,
}

impl Found {
    pub(crate) fn into_nearest<const D: usize, O: ScratchBuffer>(
        self,
        options: KnnOptions,
    ) -> Result<Nearest<D, O>> {
        Ok(Nearest {
            indices: self.indices.downcast()?,
            squared_distances: self.squared_distances.downcast()?,
            positions: options.positions.then(|| self.positions.cast()?.downcast()).transpose()?,
            counts: options.radius.map(|_| self.counts.downcast()).transpose()?,
        })
    }
}

/// A checked search.
struct Search<'a> {
    tree: &'a Tree,
    points: &'a Cloud<'a>,
    /// `None` for the points themselves.
    queries: Option<&'a Cloud<'a>>,
    k: usize,
    options: KnnOptions,
}

impl Search<'_> {
    /// A candidate is its squared distance's bits and then its index, which sorts as the pair does.
    /// Only those below this are kept.
    fn bound(&self) -> u64 {
        let farthest = self.options.radius.map_or(f32::INFINITY, |radius| radius * radius);
        u64::from(farthest.to_bits()) << 32 | u64::from(u32::MAX)
    }
}

pub(crate) fn check_k(k: usize) -> Result<()> {
    let error = || Error::invalid("k", format!("{k} is not from 1 to {MAX_K}"));
    (1..=MAX_K).contains(&k).then_some(()).ok_or_else(error)
}

/// Fails unless each sample that has queries has `needed` points.
pub(crate) fn check_samples(points: &Cloud<'_>, queries: &Cloud<'_>, needed: usize) -> Result<()> {
    let (samples, given) = (points.offsets.members(), queries.offsets.members());
    if samples != given {
        return Err(Error::invalid(
            "queries",
            format!("they make {given} samples, and the tree has {samples}"),
        ));
    }
    let mut sizes = points.offsets.ranges().zip(queries.offsets.ranges()).enumerate();
    sizes.find(|(_, (points, queries))| !queries.is_empty() && points.len() < needed).map_or(
        Ok(()),
        |(sample, (points, _))| {
            Err(Error::invalid(
                "k",
                format!("sample {sample} has {} points, and needs {needed}", points.len()),
            ))
        },
    )
}

/// The indices are a result, and the rest comes from `allocator`. The caller must wait for `alarm`.
pub(crate) fn search(
    cx: &AnyContext,
    tree: &Tree,
    queries: Option<&Cloud<'_>>,
    k: usize,
    options: KnnOptions,
    allocator: &Allocator<AnyBuffer>,
    alarm: &mut Alarm<'_>,
) -> Result<Found> {
    check_k(k)?;
    if let Some(radius) = options.radius.filter(|radius| radius.is_nan() || *radius < 0.0) {
        return Err(Error::invalid("radius", format!("{radius} is not 0 or more")));
    }
    if options.exclude_self && queries.is_some() {
        return Err(Error::invalid("exclude_self", "it is only for `knn_of_points`"));
    }
    let points = tree.points(cx.stream())?;
    let needed = if options.radius.is_some() { 0 } else { k + usize::from(options.exclude_self) };
    check_samples(&points, queries.unwrap_or(&points), needed)?;

    let rows = queries.unwrap_or(&points).len();
    let mut found = Found {
        indices: blank(cx.output(), rows * k)?,
        squared_distances: blank(allocator, rows * k)?,
        positions: blank(allocator, rows * k * tree.dimensions * usize::from(options.positions))?,
        counts: blank(allocator, rows * usize::from(options.radius.is_some()))?,
    };
    let search = Search { tree, points: &points, queries, k, options };
    match cx.stream().queue() {
        None => cpu::search(&search, &mut found),
        Some(_) => cuda::search(cx, &search, &mut found, alarm)?,
    }
    Ok(found)
}
