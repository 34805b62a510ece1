//! Moving features along a search's lists: to each pair, or into one row for each query.
//!
//! A backward pass sorts the pairs by their rows, and so gathers as the forward one does. No atomics are needed.

mod cpu;
mod cuda;
mod lists;

use std::fmt;

use cuscratch_alloc::{
    AnyContext, Buffer, Context, DeviceBuffer, Error, Features, Fenced, NeighborLists, Result,
    ScratchBuffer, View,
};
use cuscratch_kernel::internal::{blank, check_len};
use cuscratch_topology::Reduction;
use lists::Lists;

use crate::{AnyArray, DType, Float};

/// How [`aggregate`] combines a query's rows. A [`Reduction`] converts to it.
#[derive(Clone, Copy, Debug)]
pub enum Aggregation<Weights> {
    /// By their sum, mean or maximum.
    Reduce(Reduction),
    /// By their sum, each times its pair's weight. Those are not normalized, and have the shape of the search's indices.
    Weighted(Weights),
}

impl<Weights> From<Reduction> for Aggregation<Weights> {
    fn from(reduction: Reduction) -> Self {
        Self::Reduce(reduction)
    }
}

/// The result of [`aggregate`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Aggregated<T, O: ScratchBuffer = DeviceBuffer> {
    /// A row for each query.
    pub values: Buffer<T, O>,
    /// What [`aggregate_backward`] needs.
    pub shares: Shares,
}

/// What share pairs had in their queries' rows. Its memory is of the result type.
pub struct Shares {
    how: How,
    /// For a mean, each query's number of neighbours. For a maximum, the pair that gave each value.
    record: AnyArray<u32>,
}

/// The result of [`aggregate_backward`].
#[derive(Debug)]
#[non_exhaustive]
pub struct AggregateGradients<T, O: ScratchBuffer = DeviceBuffer> {
    /// For the features.
    pub features: Buffer<T, O>,
    /// For the weights, if there are any. Padding gets 0.
    pub weights: Option<Buffer<T, O>>,
}

/// For each query of a search: the sum, mean, maximum or weighted sum of its neighbours' features.
///
/// Padding is skipped, and a query with no neighbour gets zeros. A NaN wins a maximum, and of equal values the first does.
/// Sums are in f32 (f64 for f64), and every run on one card gives the same bits. There must be fewer than 2^30 pairs. It
/// stores nothing for any of them, and does not wait for the host.
///
/// ```
/// # use cuscratch_alloc::{Context, Features, Stream};
/// # use cuscratch_topology::Reduction;
/// # use {cuscratch_bvh as bvh, cuscratch_network as network};
/// # let cx = Context::new(Stream::host());
/// let tree = bvh::build(&cx, &[[0.0f32, 0.0], [1.0, 0.0], [5.0, 0.0]])?;
/// let near = bvh::radius_search_of_points(&cx, &tree, 2.0, Default::default())?;
/// let smooth = network::aggregate(&cx, &near, Features::new(&[1.0f32, 2.0, 9.0], 1), Reduction::Mean)?;
/// assert_eq!(smooth.values.to_vec()?, [1.5, 1.5, 9.0]);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn aggregate<'a, T: Float, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    lists: impl Into<NeighborLists<'a>>,
    features: Features<'_, T>,
    aggregation: impl Into<Aggregation<View<'a, T>>>,
) -> Result<Aggregated<T, O>> {
    let cx = &cx.erase();
    let task = Task::new(cx, lists.into(), features.channels(), aggregation.into())?;
    let values = features.fence("features", task.lists.rows(), cx.stream())?;
    let (values, record) = reduce(cx, &task, &values.into_bytes())?;
    Ok(Aggregated { values: values.cast()?.downcast()?, shares: Shares { how: task.how, record } })
}

/// The gradients of [`aggregate`], given `upstream`, that of its result. It takes the same arguments, and 24 bytes of scratch
/// for each pair. Only weights make it read the features.
pub fn aggregate_backward<'a, T: Float, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    lists: impl Into<NeighborLists<'a>>,
    features: Features<'_, T>,
    aggregation: impl Into<Aggregation<View<'a, T>>>,
    shares: &Shares,
    upstream: impl Into<View<'a, T>>,
) -> Result<AggregateGradients<T, O>> {
    let (cx, channels) = (&cx.erase(), features.channels());
    let task = Task::new(cx, lists.into(), channels, aggregation.into())?;
    if (shares.how, shares.record.len()) != (task.how, task.recorded()) {
        return Err(Error::invalid(
            "shares",
            "they are of other lists, channels or another aggregation",
        ));
    }
    let record = shares.record.view().fence("shares", cx.stream())?;
    let upstream =
        Features::new(upstream, channels).fence("upstream", task.lists.queries(), cx.stream())?;
    let (upstream, named) = (upstream.into_bytes(), task.lists.name(cx)?);
    let for_weights = |_| {
        let values = features.fence("features", task.lists.rows(), cx.stream())?;
        weigh(cx, &task, &named, &values.into_bytes(), &upstream)?.cast()?.downcast()
    };
    Ok(AggregateGradients {
        weights: task.weights.as_ref().map(for_weights).transpose()?,
        features: spread(cx, &task, &named, Some(&record), &upstream)?.cast()?.downcast()?,
    })
}

/// For each pair of a search, its row of the features: `(pairs, channels)`, with zeros for padding.
///
/// There must be fewer than 2^30 pairs. It takes 8 bytes of scratch for each, and does not wait for the host.
///
/// ```
/// # use cuscratch_alloc::{Context, Features, Stream};
/// # use {cuscratch_bvh as bvh, cuscratch_network as network};
/// # let cx = Context::new(Stream::host());
/// let tree = bvh::build(&cx, &[[0.0f32, 0.0], [1.0, 0.0], [5.0, 0.0]])?;
/// let nearest = bvh::knn(&cx, &tree, &[[4.0, 0.0]], 2, Default::default())?;
/// assert_eq!(network::gather(&cx, &nearest, Features::new(&[1.0f32, 2.0, 9.0], 1))?.to_vec()?, [9.0, 2.0]);
/// assert_eq!(network::gather(&cx, nearest.queries(), Features::new(&[7.0f32], 1))?.to_vec()?, [7.0, 7.0]);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn gather<'a, T: Float, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    lists: impl Into<NeighborLists<'a>>,
    features: Features<'_, T>,
) -> Result<Buffer<T, O>> {
    let cx = &cx.erase();
    let task = Task::of_pairs(cx, lists.into(), T::DTYPE, features.channels())?;
    let values = features.fence("features", task.lists.rows(), cx.stream())?;
    copy(cx, &task, &values.into_bytes())?.cast()?.downcast()
}

/// The gradient of [`gather`] for its features, given `upstream`, that of its result. It sums and costs as
/// [`aggregate_backward`] does.
pub fn gather_backward<'a, T: Float, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    lists: impl Into<NeighborLists<'a>>,
    upstream: Features<'_, T>,
) -> Result<Buffer<T, O>> {
    let cx = &cx.erase();
    let task = Task::of_pairs(cx, lists.into(), T::DTYPE, upstream.channels())?;
    let upstream = upstream.fence("upstream", task.lists.pairs(), cx.stream())?;
    spread(cx, &task, &task.lists.name(cx)?, None, &upstream.into_bytes())?.cast()?.downcast()
}

/// What becomes of a query's rows.
#[derive(Clone, Copy, Debug, PartialEq)]
enum How {
    Reduce(Reduction),
    Weighted,
    /// Each stays with its pair.
    Gather,
}

/// The checked arguments of either direction.
struct Task<'a> {
    lists: Lists<'a>,
    how: How,
    weights: Option<Fenced<'a, u8>>,
    value: DType,
    channels: usize,
}

impl<'a> Task<'a> {
    fn of_pairs(
        cx: &'a AnyContext,
        lists: NeighborLists<'a>,
        value: DType,
        channels: usize,
    ) -> Result<Self> {
        Ok(Self {
            lists: Lists::new(lists, cx.stream())?,
            how: How::Gather,
            weights: None,
            value,
            channels,
        })
    }

    fn new<T: Float>(
        cx: &'a AnyContext,
        lists: NeighborLists<'a>,
        channels: usize,
        aggregation: Aggregation<View<'a, T>>,
    ) -> Result<Self> {
        let task = Self::of_pairs(cx, lists, T::DTYPE, channels)?;
        match aggregation {
            Aggregation::Reduce(reduction) => Ok(Self { how: How::Reduce(reduction), ..task }),
            Aggregation::Weighted(weights) => {
                check_len("weights", weights.len(), &[task.lists.pairs()])?;
                let weights = Some(weights.fence("weights", cx.stream())?.into_bytes());
                Ok(Self { how: How::Weighted, weights, ..task })
            }
        }
    }

    fn row_bytes(&self) -> usize {
        self.channels.saturating_mul(self.value.bytes())
    }

    fn blank_rows(&self, cx: &AnyContext, rows: usize) -> Result<AnyArray<u8>> {
        blank(cx.output(), rows.saturating_mul(self.row_bytes()))
    }

    /// The entries of the record for each query.
    fn recorded_each(&self) -> usize {
        match self.how {
            How::Reduce(Reduction::Mean) => 1,
            How::Reduce(Reduction::Max) => self.channels,
            _ => 0,
        }
    }

    fn recorded(&self) -> usize {
        self.lists.queries().saturating_mul(self.recorded_each())
    }
}

fn reduce(
    cx: &AnyContext,
    task: &Task<'_>,
    values: &Fenced<'_, u8>,
) -> Result<(AnyArray<u8>, AnyArray<u32>)> {
    let mut result = task.blank_rows(cx, task.lists.queries())?;
    let mut record = blank(cx.output(), task.recorded())?;
    match cx.stream().queue() {
        _ if result.is_empty() => {}
        None => cpu::reduce(task, values.host(), result.host_mut(), record.host_mut()),
        Some(_) => cuda::reduce(cx, task, values, &mut result, &mut record)?,
    }
    Ok((result, record))
}

fn copy(cx: &AnyContext, task: &Task<'_>, values: &Fenced<'_, u8>) -> Result<AnyArray<u8>> {
    let (named, mut result) = (task.lists.name(cx)?, task.blank_rows(cx, task.lists.pairs())?);
    match cx.stream().queue() {
        _ if result.is_empty() => {}
        None => cpu::copy(task, &named, values.host(), result.host_mut()),
        Some(_) => cuda::copy(cx, task, &named, values, &mut result)?,
    }
    Ok(result)
}

/// The gradient for the features.
fn spread(
    cx: &AnyContext,
    task: &Task<'_>,
    named: &lists::Named,
    record: Option<&Fenced<'_, u32>>,
    upstream: &Fenced<'_, u8>,
) -> Result<AnyArray<u8>> {
    let (by_row, mut result) =
        (task.lists.by_row(cx, named)?, task.blank_rows(cx, task.lists.rows())?);
    match cx.stream().queue() {
        _ if result.is_empty() => {}
        None => cpu::spread(
            task,
            named,
            &by_row,
            record.map_or(&[], |of| of.host()),
            upstream.host(),
            result.host_mut(),
        ),
        Some(_) => cuda::spread(cx, task, named, &by_row, record, upstream, &mut result)?,
    }
    Ok(result)
}

/// The gradient for the weights.
fn weigh(
    cx: &AnyContext,
    task: &Task<'_>,
    named: &lists::Named,
    values: &Fenced<'_, u8>,
    upstream: &Fenced<'_, u8>,
) -> Result<AnyArray<u8>> {
    let mut result = blank(cx.output(), task.lists.pairs() * task.value.bytes())?;
    match cx.stream().queue() {
        None => cpu::weigh(task, named, values.host(), upstream.host(), result.host_mut()),
        Some(_) => cuda::weigh(cx, task, named, values, upstream, &mut result)?,
    }
    Ok(result)
}

impl fmt::Debug for Shares {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Shares({:?})", self.how)
    }
}
