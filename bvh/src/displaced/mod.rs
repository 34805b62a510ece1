//! Displaced queries: each point has several heads, and each head asks somewhere near the point for
//! its neighbours' values of that same head.

mod cpu;
mod cuda;

use cuscratch_alloc::{
    AnyContext, Buffer, Context, DeviceBuffer, Error, Fenced, Offsets, Result, ScratchBuffer, View,
};
use cuscratch_kernel::internal::{Alarm, Blend, check_len};

use crate::knn::{check_k, search};
use crate::members::{Cloud, Picked};
use crate::neighbors::Neighbors;
use crate::queries::{Order, Queries};
use crate::{AnyArray, Bvh, KnnOptions, Nearest, blank, knn};

/// A neighbour at most this squared distance away is an exact hit.
pub(crate) const HIT: f64 = 1e-12;

/// The shape of displaced queries: for N points in all, queries are `(N, heads)`, values are
/// `(N, heads, channels)`, and neighbours are `(N, heads, k)`.
#[derive(Clone, Debug)]
pub struct Heads {
    points: Offsets,
    queries: Offsets,
    heads: usize,
    channels: usize,
    k: usize,
}

impl Heads {
    /// For points with these offsets, which are those of their [`Bvh`].
    pub fn new(points: &Offsets, heads: usize, channels: usize, k: usize) -> Result<Self> {
        check_k(k)?;
        if heads == 0 || points.total().max(1).saturating_mul(heads) >= 1 << 30 {
            return Err(Error::invalid(
                "heads",
                "there must be at least 1, and fewer than 2^30 queries",
            ));
        }
        let queries = Offsets::from_counts(points.ranges().map(|rows| rows.len() * heads))?;
        Ok(Self { points: points.clone(), queries, heads, channels, k })
    }

    fn check_tree(&self, offsets: &Offsets) -> Result<()> {
        if *offsets != self.points {
            return Err(Error::invalid("shape", "its offsets are not the tree's"));
        }
        Ok(())
    }

    fn neighbors<'a>(&'a self, indices: &'a Fenced<'a, i64>) -> Neighbors<'a> {
        Neighbors {
            indices,
            k: self.k,
            points: &self.points,
            queries: &self.queries,
            heads: self.heads,
            picked: Picked::default(),
        }
    }

    /// Without weights, it copies each neighbour's row.
    ///
    /// # Safety
    /// `rows` must be those of this shape's neighbours, and the values must have this shape.
    unsafe fn blend<'a>(
        &self,
        rows: &'a AnyArray<u32>,
        weights: Option<&'a AnyArray<f32>>,
    ) -> Blend<'a> {
        // SAFETY: the caller's promise, since the values have a row for each point and head.
        unsafe { Blend::new(rows, weights, weights.map_or(1, |_| self.k), 1, self.channels) }
    }
}

/// The result of [`interpolate_displaced`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Displaced<const D: usize, O: ScratchBuffer = DeviceBuffer> {
    /// `(N, heads, channels)`.
    pub values: Buffer<f32, O>,
    /// What [`interpolate_displaced_backward`] needs.
    pub nearest: Nearest<D, O>,
}

/// [`knn`] for `(N, heads)` queries, each in the member of its point.
pub fn displaced_knn<'a, const D: usize, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    tree: &Bvh<D, impl ScratchBuffer>,
    shape: &Heads,
    queries: impl Into<View<'a, [f32; D]>>,
    options: KnnOptions,
) -> Result<Nearest<D, O>> {
    let queries = queries.into();
    shape.check_tree(tree.offsets())?;
    check_len("queries", queries.len(), &[shape.points.total(), shape.heads])?;
    knn(cx, tree, (queries, &shape.queries), shape.k, options)
}

/// Each neighbour's values for the query's head, as `(N, heads, k, channels)`.
///
/// An index that is not in its member is an error that names the row. It takes 4 bytes of scratch
/// for each index.
///
/// ```
/// # use cuscratch_alloc::{Context, Offsets, Stream};
/// # use cuscratch_bvh::{self as bvh, Heads};
/// # let cx = Context::new(Stream::host());
/// // Two points with two heads, one channel and one neighbour.
/// let shape = Heads::new(&Offsets::uniform(1, 2)?, 2, 1, 1)?;
/// let gathered = bvh::gather_neighbor_values(&cx, &shape, &[1.0, 2.0, 3.0, 4.0], &[1, 0, 0, 0])?;
/// assert_eq!(gathered.to_vec()?, [3.0, 2.0, 1.0, 2.0]);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn gather_neighbor_values<'a, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    shape: &Heads,
    values: impl Into<View<'a, f32>>,
    indices: impl Into<View<'a, i64>>,
) -> Result<Buffer<f32, O>> {
    let (cx, values) = (&cx.erase(), values.into().fence("values", cx.stream())?);
    check_len("values", values.len(), &[shape.points.total(), shape.heads, shape.channels])?;
    // SAFETY: the rows are made for this shape, which the values were checked to have.
    let gather = |rows: &_| unsafe { shape.blend(rows, None) }.apply(cx, &values);
    with_rows(cx, shape, indices.into(), gather)?.downcast()
}

/// The gradient of [`gather_neighbor_values`] for its values, given that of its result.
///
/// A GPU adds by atomics, unless the context asks for [`Determinism`](cuscratch_alloc::Determinism).
pub fn gather_neighbor_values_backward<'a, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    shape: &Heads,
    indices: impl Into<View<'a, i64>>,
    upstream: impl Into<View<'a, f32>>,
) -> Result<Buffer<f32, O>> {
    backward(&cx.erase(), shape, indices.into(), None, upstream.into())?.downcast()
}

/// At each query, the mean of its neighbours' values for its head, with weights `1 / (s + 1e-12)`
/// for a squared distance `s`. If any `s` is at most 1e-12, it is the plain mean of those
/// neighbours.
///
/// It takes 8 bytes of scratch for each neighbour.
///
/// ```
/// # use cuscratch_alloc::{Context, Stream};
/// # use cuscratch_bvh::{self as bvh, Heads};
/// # let cx = Context::new(Stream::host());
/// let tree = bvh::build(&cx, &[[0.0f32, 0.0], [2.0, 0.0]])?;
/// let shape = Heads::new(tree.offsets(), 1, 1, 2)?;
/// let result = bvh::interpolate_displaced(&cx, &tree, &shape, &[[1.0, 0.0], [2.0, 0.0]], &[4.0, 8.0])?;
/// assert_eq!(result.values.to_vec()?, [6.0, 8.0]);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn interpolate_displaced<'a, const D: usize, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    tree: &Bvh<D, impl ScratchBuffer>,
    shape: &Heads,
    queries: impl Into<View<'a, [f32; D]>>,
    values: impl Into<View<'a, f32>>,
) -> Result<Displaced<D, O>> {
    let (cx, queries, values) =
        (&cx.erase(), queries.into(), values.into().fence("values", cx.stream())?);
    shape.check_tree(tree.offsets())?;
    check_len("queries", queries.len(), &[shape.points.total(), shape.heads])?;
    check_len("values", values.len(), &[shape.points.total(), shape.heads, shape.channels])?;
    let queries = Cloud::new("queries", (queries, &shape.queries).into(), cx.stream())?;

    let (mut alarm, options) = (Alarm::new(cx)?, KnnOptions::default());
    let found = search(
        cx,
        &tree.tree,
        Queries::new(&queries, Order::ByLeaf),
        shape.k,
        options,
        cx.output(),
        &mut alarm,
    )?;
    alarm.seal()?;
    let indices = found.indices.view().fence("indices", cx.stream())?;
    let rows = shape.neighbors(&indices).rows(cx, &mut Alarm::off())?;
    drop(indices);
    let weights = weights(cx, found.squared_distances.view(), shape.k)?;
    // SAFETY: the rows are made for this shape, which the values were checked to have.
    let values = unsafe { shape.blend(&rows, Some(&weights)) }.apply(cx, &values)?;
    alarm.wait(|| queries.find_non_finite())?;
    Ok(Displaced { values: values.downcast()?, nearest: found.into_nearest(options)? })
}

/// The gradient of [`interpolate_displaced`] for its values, given that of its result and the
/// indices and squared distances of its [`Displaced::nearest`]. No gradient reaches the points or
/// the queries.
///
/// A GPU adds by atomics, unless the context asks for [`Determinism`](cuscratch_alloc::Determinism).
pub fn interpolate_displaced_backward<'a, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    shape: &Heads,
    indices: impl Into<View<'a, i64>>,
    squared_distances: impl Into<View<'a, f32>>,
    upstream: impl Into<View<'a, f32>>,
) -> Result<Buffer<f32, O>> {
    let (cx, distances) = (&cx.erase(), squared_distances.into());
    check_len("squared_distances", distances.len(), &[shape.points.total(), shape.heads, shape.k])?;
    let weights = weights(cx, distances, shape.k)?;
    backward(cx, shape, indices.into(), Some(&weights), upstream.into())?.downcast()
}

fn backward(
    cx: &AnyContext,
    shape: &Heads,
    indices: View<'_, i64>,
    weights: Option<&AnyArray<f32>>,
    upstream: View<'_, f32>,
) -> Result<AnyArray<f32>> {
    let (upstream, points) = (upstream.fence("upstream", cx.stream())?, shape.points.total());
    check_len(
        "upstream",
        upstream.len(),
        &[points, shape.heads, weights.map_or(shape.k, |_| 1), shape.channels],
    )?;
    with_rows(cx, shape, indices, |rows| {
        let mut gradient = cx.output().zeros(points * shape.heads * shape.channels)?;
        // SAFETY: the rows and the gradient are made for this shape.
        unsafe { shape.blend(rows, weights) }.add_transposed(cx, &upstream, &mut gradient)?;
        Ok(gradient)
    })
}

/// Does `work` with the rows that the caller's indices name, and checks those.
fn with_rows<T>(
    cx: &AnyContext,
    shape: &Heads,
    indices: View<'_, i64>,
    work: impl FnOnce(&AnyArray<u32>) -> Result<T>,
) -> Result<T> {
    check_len("indices", indices.len(), &[shape.points.total(), shape.heads, shape.k])?;
    let (indices, mut alarm) = (indices.fence("indices", cx.stream())?, Alarm::new(cx)?);
    let neighbors = shape.neighbors(&indices);
    let result = work(&neighbors.rows(cx, &mut alarm)?)?;
    alarm.wait(|| neighbors.find_bad_index()).map(|()| result)
}

fn weights(cx: &AnyContext, squared_distances: View<'_, f32>, k: usize) -> Result<AnyArray<f32>> {
    let squared_distances = squared_distances.fence("squared_distances", cx.stream())?;
    let mut weights = blank(cx.scratch(), squared_distances.len())?;
    match cx.stream().queue() {
        None => cpu::weights(squared_distances.host(), k, weights.host_mut()),
        Some(_) => cuda::weights(cx, *squared_distances, k, &mut weights)?,
    }
    Ok(weights)
}
