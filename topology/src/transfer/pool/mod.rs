//! From the features of points to those of their voxels.

mod cpu;
mod cuda;
mod group;

use std::fmt;

use cuscratch_alloc::{
    AnyContext, Buffer, Context, DeviceBuffer, Features, Fenced, Ragged, Result, ScratchBuffer,
    View,
};
use cuscratch_kernel::internal::{Alarm, Blend, blank};

pub use self::group::{Grouped, group_points};
use crate::grid::positions::{Placed, Positions};
use crate::{AnyArray, AnyGrids, Point};

/// How a voxel's points are combined, channel by channel. A voxel with none gets zeros.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reduction {
    /// A GPU adds by atomics, unless the context asks for [`Determinism`](cuscratch_alloc::Determinism).
    Sum,
    /// Rounded as the sum is.
    Mean,
    /// A NaN wins. Of equal values, the first point's wins, and gets the whole gradient.
    Max,
}

/// The result of [`pool`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Pooled<O: ScratchBuffer = DeviceBuffer> {
    /// A row for each voxel.
    pub values: Buffer<f32, O>,
    /// The number of points in each voxel.
    pub counts: Buffer<u32, O>,
    /// What [`pool_backward`] needs.
    pub pooling: Pooling,
}

/// Which points went into which voxels. Its memory is of the result type.
pub struct Pooling {
    reduction: Reduction,
    voxels: usize,
    channels: usize,
    /// For each point.
    rows: AnyArray<u32>,
    /// For a mean: each point's weight.
    shares: AnyArray<f32>,
    /// For a maximum: the point behind each value.
    winners: AnyArray<u32>,
}

impl fmt::Debug for Pooling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Pooling({:?} of {} points in {} voxels)",
            self.reduction,
            self.rows.len(),
            self.voxels
        )
    }
}

/// Combines the features of the points in each voxel. A point in no active voxel is left out.
///
/// A point that is not finite is an error that names its row, which costs a wait for the host
/// unless value checks are off. A maximum takes 8 bytes of scratch for each value of the result.
///
/// ```
/// # use cuscratch_alloc::{Context, Features, Stream};
/// # use cuscratch_topology::{self as topology, Reduction, Transform};
/// # let cx = Context::new(Stream::host());
/// let points = [[0.1f32, 0.0, 0.0], [5.0, 0.0, 0.0], [-0.2, 0.0, 0.0]];
/// let grid = topology::from_points(&cx, &points, Transform::IDENTITY)?;
/// let pooled = topology::pool(&cx, &grid, &points, Features::new(&[1.0, 7.0, 2.0], 1), Reduction::Mean)?;
/// assert_eq!(pooled.values.to_vec()?, [1.5, 7.0]);
/// assert_eq!(topology::pool_backward(&cx, &pooled.pooling, &[1.0, 1.0])?.to_vec()?, [0.5, 1.0, 0.5]);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn pool<'a, P: Point, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    grids: &AnyGrids,
    points: impl Into<Ragged<'a, P>>,
    features: Features<'_>,
    reduction: Reduction,
) -> Result<Pooled<O>> {
    let (values, counts, pooling) =
        forward(&cx.erase(), &Placed::new(grids, points.into())?, features, reduction)?;
    Ok(Pooled { values: values.downcast()?, counts: counts.downcast()?, pooling })
}

/// The gradient of [`pool`] for its features, given `upstream`, that of its values. It takes no
/// scratch, and does not wait for the host.
pub fn pool_backward<'a, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    pooling: &Pooling,
    upstream: impl Into<View<'a, f32>>,
) -> Result<Buffer<f32, O>> {
    pooling.backward(&cx.erase(), upstream.into())?.downcast()
}

fn forward(
    cx: &AnyContext,
    points: &Placed<'_>,
    features: Features<'_>,
    reduction: Reduction,
) -> Result<(AnyArray<f32>, AnyArray<u32>, Pooling)> {
    let (voxels, channels, len) = (points.grids.rows(), features.channels(), points.len());
    let features = features.fence("features", len, cx.stream())?;
    points.checked(cx, |cloud, alarm| {
        let mut values = cx.output().zeros(voxels.saturating_mul(channels))?;
        let mut counts = cx.output().zeros(voxels)?;
        let mut pooling = Pooling {
            reduction,
            voxels,
            channels,
            rows: blank(cx.output(), len)?,
            shares: blank(cx.output(), if reduction == Reduction::Mean { len } else { 0 })?,
            winners: blank(
                cx.output(),
                if reduction == Reduction::Max { values.len() } else { 0 },
            )?,
        };
        assign(cx, points.grids, cloud, &mut pooling.rows, &mut counts, alarm)?;
        match cx.stream().queue() {
            None => cpu::share_out(&mut pooling, counts.host()),
            Some(_) => cuda::share_out(cx, &mut pooling, &counts)?,
        }
        pooling.combine(cx, &features, &mut values)?;
        Ok((values, counts, pooling))
    })
}

/// Finds each point's row, and counts the points of each. No later kernel may raise the alarm.
fn assign(
    cx: &AnyContext,
    grids: &AnyGrids,
    cloud: &Positions<'_>,
    rows: &mut AnyArray<u32>,
    counts: &mut AnyArray<u32>,
    alarm: &mut Alarm<'_>,
) -> Result<()> {
    match cx.stream().queue() {
        _ if rows.is_empty() => {}
        None => cpu::assign(grids, cloud, rows.host_mut(), counts.host_mut()),
        Some(_) => cuda::assign(cx, grids, cloud, rows, counts, alarm)?,
    }
    alarm.seal()
}

impl Pooling {
    fn blend(&self) -> Blend<'_> {
        let weights = (self.reduction == Reduction::Mean).then_some(&self.shares);
        // SAFETY: the rows are the grids', and values and gradients have one for each voxel.
        unsafe { Blend::new(&self.rows, weights, 1, 1, self.channels) }
    }

    fn combine(
        &mut self,
        cx: &AnyContext,
        features: &Fenced<'_, f32>,
        values: &mut AnyArray<f32>,
    ) -> Result<()> {
        if self.reduction != Reduction::Max {
            return self.blend().add_transposed(cx, features, values);
        }
        let mut ranks = cx.scratch().zeros(values.len())?;
        match cx.stream().queue() {
            None => cpu::maximize(self, features.host(), ranks.host_mut(), values.host_mut()),
            Some(_) => cuda::maximize(cx, self, features, &mut ranks, values)?,
        }
        Ok(())
    }

    fn backward(&self, cx: &AnyContext, upstream: View<'_, f32>) -> Result<AnyArray<f32>> {
        let _fence = self.rows.view().fence("pooling", cx.stream())?;
        let upstream =
            Features::new(upstream, self.channels).fence("upstream", self.voxels, cx.stream())?;
        if self.reduction != Reduction::Max {
            return self.blend().apply(cx, &upstream);
        }
        let mut gradient = cx.output().zeros(self.rows.len() * self.channels)?;
        match cx.stream().queue() {
            None => cpu::reward_winners(self, upstream.host(), gradient.host_mut()),
            Some(_) => cuda::reward_winners(cx, self, &upstream, &mut gradient)?,
        }
        Ok(gradient)
    }
}
