//! All points within a radius: count them, size the result, and list them.

mod cpu;
pub(crate) mod cuda;
mod options;

use cuscratch_alloc::internal::{Searched, host_memory};
use cuscratch_alloc::{
    AnyContext, Buffer, Context, DeviceBuffer, Error, Ragged, Result, ScratchBuffer,
};
use cuscratch_kernel::exclusive_sum;
use cuscratch_kernel::internal::Alarm;
pub use options::RadiusOptions;

use crate::members::Cloud;
use crate::queries::{Order, Queries, check_members, check_radius};
use crate::real::Coordinate;
use crate::tree::Tree;
use crate::{AnyArray, Bvh, blank};

/// The default limit on a result, in all and for each query.
const FREE_BYTES: u64 = 1 << 30;
const BYTES_PER_QUERY: u64 = 8 << 10;
/// A query adds its pairs to the total in steps of so many, and gives up once that is over the limit.
const PAIRS_PER_REPORT: u32 = 4096;

/// Each query's neighbours, one query after another, and in ascending order of index.
#[derive(Debug)]
#[non_exhaustive]
pub struct Within<O: ScratchBuffer = DeviceBuffer, T = f32> {
    /// Where each query's neighbours start, and the last one's end.
    pub offsets: Buffer<i64, O>,
    /// They count from the first point of the query's member, unless
    /// [`RadiusOptions::packed_indices`].
    pub indices: Buffer<i64, O>,
    /// If [`RadiusOptions::squared_distances`] asked for them.
    pub squared_distances: Option<Buffer<T, O>>,
    /// One number: how many pairs there are. If that exceeds a [`RadiusOptions::capacity`], some were
    /// left out.
    pub needed: Buffer<i64, O>,
    pub(crate) search: Searched,
}

/// Every point of each query's own member whose squared distance is at most `radius * radius`.
///
/// Distances are as in [`knn`](crate::knn), and the result equals a full scan. In a
/// [periodic](crate::BuildOptions::period) tree they are to the nearest image, and the radius must be
/// under half of each period.
///
/// It waits for the host once, to size the result. One over [the limit](Context::with_max_bytes), which
/// without a capacity is 1 GiB plus 8 KiB for each query, is [`Error::TooLarge`] before it is allocated.
/// Scratch is 26 bytes for each query. A GPU also keeps
/// up to 256 bytes for each, which spare it a second search, within a 32nd of its memory and the
/// context's budget.
///
/// ```
/// # use cuscratch_alloc::{Context, Stream};
/// # use cuscratch_bvh::{self as bvh, BuildOptions, RadiusOptions};
/// # let cx = Context::new(Stream::host());
/// let (points, queries) = ([[0.5f32, 0.0], [9.5, 0.0], [5.0, 0.0]], [[0.0, 0.0], [3.0, 0.0]]);
/// let ring = BuildOptions::default().with_period([10.0, f64::INFINITY, f64::INFINITY]);
/// let tree = bvh::build_with(&cx, &points, ring)?;
/// let found = bvh::radius_search(&cx, &tree, &queries, 2.0, RadiusOptions::default())?;
/// assert_eq!((found.offsets.to_vec()?, found.indices.to_vec()?), (vec![0, 2, 3], vec![0, 1, 2]));
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn radius_search<'a, const D: usize, T: Coordinate, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    tree: &Bvh<D, impl ScratchBuffer, T>,
    queries: impl Into<Ragged<'a, [T; D]>>,
    radius: T,
    options: RadiusOptions,
) -> Result<Within<O, T>> {
    let (cloud, cx) = (Cloud::new("queries", queries.into(), cx.stream())?, cx.erase());
    let queries = Queries::apart(&cloud, true, options.exclude_self, "radius_search_of_points")?;
    let mut alarm = Alarm::new(&cx)?;
    let lists = run(&cx, &tree.tree, queries, radius, options, &mut alarm)?;
    alarm.wait(|| queries.find_non_finite())?;
    lists.into_within(options)
}

/// [`radius_search`] with the tree's own points as the queries.
pub fn radius_search_of_points<
    const D: usize,
    T: Coordinate,
    S: ScratchBuffer,
    O: ScratchBuffer,
>(
    cx: &Context<S, O>,
    tree: &Bvh<D, impl ScratchBuffer, T>,
    radius: T,
    options: RadiusOptions,
) -> Result<Within<O, T>> {
    let (tree, cx) = (&tree.tree, cx.erase());
    let points = tree.points(cx.stream())?;
    let queries =
        Queries { exclude_self: options.exclude_self, ..Queries::new(&points, Order::Of(tree)) };
    run(&cx, tree, queries, radius, options, &mut Alarm::off())?.into_within(options)
}

/// A checked search.
#[derive(Clone, Copy)]
struct Search<'a, T: Coordinate> {
    tree: &'a Tree<T>,
    points: &'a Cloud<'a, T>,
    queries: Queries<'a, T>,
    /// The greatest squared distance that counts.
    farthest: T,
    options: RadiusOptions,
    /// No list is longer. One that is as long may have been cut.
    cap: u32,
    /// Counting may stop once there are more pairs than this.
    most_pairs: u64,
}

/// The buffers of a [`Within`].
struct Lists<T> {
    offsets: AnyArray<i64>,
    indices: AnyArray<i64>,
    squared_distances: AnyArray<T>,
    needed: AnyArray<i64>,
    search: Searched,
}

impl<T: Coordinate> Lists<T> {
    fn into_within<O: ScratchBuffer>(self, options: RadiusOptions) -> Result<Within<O, T>> {
        Ok(Within {
            offsets: self.offsets.downcast()?,
            indices: self.indices.downcast()?,
            squared_distances: options
                .squared_distances
                .then(|| self.squared_distances.downcast())
                .transpose()?,
            needed: self.needed.downcast()?,
            search: self.search,
        })
    }
}

fn run<T: Coordinate>(
    cx: &AnyContext,
    tree: &Tree<T>,
    queries: Queries<'_, T>,
    radius: T,
    options: RadiusOptions,
    alarm: &mut Alarm<'_>,
) -> Result<Lists<T>> {
    check_radius(radius)?;
    let cap = match options.max_neighbors {
        Some(0) => return Err(Error::invalid("max_neighbors", "it must be at least 1")),
        most => most.and_then(|most| u32::try_from(most).ok()).unwrap_or(u32::MAX),
    };
    if let Some(period) = tree.period.shortest().filter(|&period| radius + radius >= period) {
        return Err(Error::invalid(
            "radius",
            format!("{radius} is not under half of the period {period}"),
        ));
    }
    let (points, rows) = (tree.points(cx.stream())?, queries.cloud.len());
    check_members(queries.cloud, &points.offsets)?;
    let pair_bytes =
        (size_of::<i64>() + usize::from(options.squared_distances) * size_of::<T>()) as u64;
    let (limit, hint) = limit_of(cx, rows, options);
    let admit = |pairs: u64| match pairs.saturating_mul(pair_bytes) {
        bytes if bytes > limit => Err(Error::too_large(bytes, limit, hint)),
        _ => Ok(pairs as usize),
    };
    let capacity = options.capacity.map(|pairs| admit(pairs as u64)).transpose()?;
    if let (None, Some(queue)) = (capacity, cx.stream().queue()) {
        queue.refuse_capture("a radius search without a capacity")?;
    }
    let most_pairs = if capacity.is_some() { u64::MAX } else { limit / pair_bytes };
    let search = Search {
        tree,
        points: &points,
        queries,
        farthest: radius * radius,
        options,
        cap,
        most_pairs,
    };

    let allocate = |starts: &mut AnyArray<u64>| {
        exclusive_sum(cx.scratch(), starts)?;
        let pairs =
            capacity.map_or_else(|| admit(starts.view().slice(rows..)?.to_vec()?[0]), Ok)?;
        Ok(Lists {
            offsets: blank(cx.output(), rows + 1)?,
            indices: blank(cx.output(), pairs)?,
            squared_distances: blank(
                cx.output(),
                if options.squared_distances { pairs } else { 0 },
            )?,
            needed: blank(cx.output(), 1)?,
            search: queries.among(tree, options.packed_indices),
        })
    };
    let counts = cx.scratch().zeros(rows + 1)?;
    match cx.stream().queue() {
        None => cpu::search(cx, &search, counts, allocate),
        Some(_) => cuda::search(cx, &search, counts, alarm, allocate),
    }
}

/// In bytes, and what to do about it. A capacity is the caller's own choice.
fn limit_of(cx: &AnyContext, rows: usize, options: RadiusOptions) -> (u64, &'static str) {
    let usual = if options.capacity.is_some() {
        u64::MAX
    } else {
        FREE_BYTES + BYTES_PER_QUERY * rows as u64
    };
    let machine = cx.stream().queue().map_or_else(host_memory, |on| on.gpu.info.total_bytes as u64);
    match cx.max_bytes().map_or(usual, |bytes| bytes as u64) {
        bytes if bytes <= machine => (
            bytes,
            "the radius may be too large; if it is right, keep fewer `with_max_neighbors`, or raise the limit `with_max_bytes`",
        ),
        _ => (machine, "this device has no more memory"),
    }
}
