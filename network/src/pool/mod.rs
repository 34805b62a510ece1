//! Pooling between grids, over a kernel map.

mod cpu;
mod cuda;

use std::fmt;

use cuscratch_alloc::{
    AnyContext, Buffer, Context, DeviceBuffer, Error, Features, Fenced, Result, ScratchBuffer, View,
};
use cuscratch_kernel::internal::blank;
use cuscratch_topology::Reduction;

use crate::DType;
use crate::map::{Map, NeighborTable, Side};
use crate::{AnyArray, Float, KernelMap};

/// The result of [`pool`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Pooled<T, O: ScratchBuffer = DeviceBuffer> {
    /// A row for each of the target's voxels.
    pub values: Buffer<T, O>,
    /// What [`pool_backward`] needs.
    pub pooling: Pooling,
}

/// How sources went into their targets. Its memory is of the result type.
pub struct Pooling {
    reduction: Reduction,
    targets: usize,
    channels: usize,
    /// For a mean, each target's number of sources. For a maximum, the source of each value.
    record: AnyArray<i32>,
}

/// One side's rows, each from its neighbours' on the other.
#[derive(Clone, Copy)]
struct Task<'a> {
    map: &'a Map,
    /// Those of the side that is made.
    neighbors: &'a NeighborTable,
    reduction: Reduction,
    value: DType,
    channels: usize,
    values: &'a Fenced<'a, u8>,
}

/// For each voxel of the map's target: the sum, mean or maximum over the active voxels of the source
/// that it meets. One that meets none gets zeros.
///
/// A NaN wins a maximum, and of equal values the first tap's does. Sums are in f32 (f64 for f64) and
/// in the order of the taps, so both back ends give the same bits. It takes no scratch, and does not
/// wait for the host.
///
/// ```
/// # use cuscratch_alloc::{Context, Features, Stream};
/// # use cuscratch_network as network;
/// # use cuscratch_topology::{self as topology, ConvGeometry, Reduction, Transform};
/// # let cx = Context::new(Stream::host());
/// let fine = topology::from_ijk(&cx, &[[0, 0, 0], [1, 0, 0]], Transform::IDENTITY)?;
/// let coarse = topology::coarsen(&cx, &fine, 2)?;
/// let map = network::kernel_map(&cx, &fine, &coarse, ConvGeometry::new(2, 2))?;
/// let pooled = network::pool(&cx, &map, Features::new(&[1.0f32, 5.0], 1), Reduction::Max)?;
/// assert_eq!(pooled.values.to_vec()?, [5.0]);
/// assert_eq!(network::unpool(&cx, &map, Features::new(&pooled.values, 1))?.to_vec()?, [5.0, 5.0]);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn pool<T: Float, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    map: &KernelMap<impl ScratchBuffer>,
    features: Features<'_, T>,
    reduction: Reduction,
) -> Result<Pooled<T, O>> {
    let (map, channels) = (&*map.map, features.channels());
    let values = features.fence("features", map.rows(Side::Source), cx.stream())?;
    let (neighbors, values) =
        (&*map.neighbors(&cx.erase(), Side::Target, 0)?, &values.into_bytes());
    let task = Task { map, neighbors, reduction, value: T::DTYPE, channels, values };
    let (values, pooling) = reduce(&cx.erase(), task)?;
    Ok(Pooled { values: values.cast()?.downcast()?, pooling })
}

/// The gradient of [`pool`] for its features, over the same map, given `upstream`, that of its result.
pub fn pool_backward<'a, T: Float, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    map: &KernelMap<impl ScratchBuffer>,
    pooling: &Pooling,
    upstream: impl Into<View<'a, T>>,
) -> Result<Buffer<T, O>> {
    let (map, &Pooling { reduction, targets, channels, ref record }) = (&*map.map, pooling);
    if targets != map.rows(Side::Target) {
        return Err(Error::invalid("pooling", "it was made with another map"));
    }
    let upstream = Features::new(upstream, channels).fence("upstream", targets, cx.stream())?;
    let (neighbors, values) =
        (&*map.neighbors(&cx.erase(), Side::Source, 0)?, &upstream.into_bytes());
    let task = Task { map, neighbors, reduction, value: T::DTYPE, channels, values };
    spread(&cx.erase(), task, Some(record))?.cast()?.downcast()
}

/// For each voxel of the map's source, the sum of the target's rows that meet it. Where the kernel
/// equals the stride, that copies each parent's row to its block.
///
/// It is the adjoint of a [`pool`] by the sum, so each is the other's gradient.
pub fn unpool<T: Float, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    map: &KernelMap<impl ScratchBuffer>,
    features: Features<'_, T>,
) -> Result<Buffer<T, O>> {
    let (map, channels) = (&*map.map, features.channels());
    let values = features.fence("features", map.rows(Side::Target), cx.stream())?;
    let task = Task {
        map,
        neighbors: &*map.neighbors(&cx.erase(), Side::Source, 0)?,
        reduction: Reduction::Sum,
        value: T::DTYPE,
        channels,
        values: &values.into_bytes(),
    };
    spread(&cx.erase(), task, None)?.cast()?.downcast()
}

impl Task<'_> {
    fn row_bytes(&self) -> usize {
        self.channels.saturating_mul(self.value.bytes())
    }

    /// The entries of the record for each target.
    fn recorded(&self) -> usize {
        match self.reduction {
            Reduction::Sum => 0,
            Reduction::Mean => 1,
            Reduction::Max => self.channels,
        }
    }
}

fn reduce(cx: &AnyContext, task: Task<'_>) -> Result<(AnyArray<u8>, Pooling)> {
    let (_fence, targets) = (task.neighbors.fence(cx.stream())?, task.map.rows(Side::Target));
    let mut result = blank(cx.output(), targets.saturating_mul(task.row_bytes()))?;
    let mut record = blank(cx.output(), targets.saturating_mul(task.recorded()))?;
    match cx.stream().queue() {
        _ if result.is_empty() => {}
        None => cpu::reduce(task, result.host_mut(), record.host_mut()),
        Some(_) => cuda::reduce(cx, task, &mut result, &mut record)?,
    }
    Ok((result, Pooling { reduction: task.reduction, targets, channels: task.channels, record }))
}

/// Only a sum may come without a record.
fn spread(cx: &AnyContext, task: Task<'_>, record: Option<&AnyArray<i32>>) -> Result<AnyArray<u8>> {
    let (_fence, sources) = (task.neighbors.fence(cx.stream())?, task.map.rows(Side::Source));
    let record = record.map(|record| record.view().fence("pooling", cx.stream())).transpose()?;
    let mut result = blank(cx.output(), sources.saturating_mul(task.row_bytes()))?;
    match cx.stream().queue() {
        _ if result.is_empty() => {}
        None => cpu::spread(task, record.as_ref().map_or(&[], |of| of.host()), result.host_mut()),
        Some(_) => cuda::spread(cx, task, record.as_ref(), &mut result)?,
    }
    Ok(result)
}

impl fmt::Debug for Pooling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Pooling({:?} into {} rows of {})", self.reduction, self.targets, self.channels)
    }
}
