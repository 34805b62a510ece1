//! Trilinear sampling, and its adjoint.

mod cpu;
mod cuda;

use cuscratch_alloc::{
    AnyContext, Buffer, Context, Error, Features, Fenced, Ragged, Result, ScratchBuffer,
};
use cuscratch_kernel::internal::{Alarm, Blend, blank};

use crate::grid::positions::{Placed, Positions};
use crate::{AnyArray, Grids, Point};

const CORNERS: usize = 8;

/// The features at each point, interpolated between the eight voxel centres around it. A voxel that
/// is not active counts as zeros.
///
/// `features` has a row for each voxel, and the result one for each point. A point that is not
/// finite is an error that names its row, which costs a wait for the host unless value checks are
/// off. It takes 64 bytes of scratch for each point.
///
/// ```
/// # use cuscratch_alloc::{Context, Features, Stream};
/// # use cuscratch_topology::{self as topology, Transform};
/// # let cx = Context::new(Stream::host());
/// let grid = topology::from_ijk(&cx, &[[0, 0, 0], [1, 0, 0]], Transform::IDENTITY)?;
/// let points = [[0.25f32, 0.0, 0.0], [1.5, 0.0, 0.0]];
/// let sampled = topology::sample(&cx, &grid, &points, Features::new(&[4.0, 8.0], 1))?;
/// assert_eq!(sampled.to_vec()?, [5.0, 4.0]);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn sample<'a, P: Point, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    grids: &Grids,
    points: impl Into<Ragged<'a, P>>,
    features: Features<'_>,
) -> Result<Buffer<f32, O>> {
    let (cx, points) = (&cx.erase(), Placed::new(grids, points.into())?);
    let values = features.fence("features", grids.voxel_count(), cx.stream())?;
    blend(cx, &points, features.channels(), &|blend| blend.apply(cx, &values))?.downcast()
}

/// Spreads each point's features over the eight voxels around it, with the weights of [`sample`].
/// The share of a voxel that is not active is dropped.
///
/// Each of the two is the other's gradient for the features. It checks and costs what `sample`
/// does. A GPU adds by atomics, so its rounding differs from run to run.
///
/// ```
/// # use cuscratch_alloc::{Context, Features, Stream};
/// # use cuscratch_topology::{self as topology, Transform};
/// # let cx = Context::new(Stream::host());
/// let grid = topology::from_ijk(&cx, &[[0, 0, 0], [1, 0, 0]], Transform::IDENTITY)?;
/// let spread = topology::splat(&cx, &grid, &[[0.25f32, 0.0, 0.0]], Features::new(&[4.0], 1))?;
/// assert_eq!(spread.to_vec()?, [3.0, 1.0]);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn splat<'a, P: Point, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    grids: &Grids,
    points: impl Into<Ragged<'a, P>>,
    features: Features<'_>,
) -> Result<Buffer<f32, O>> {
    let (cx, points) = (&cx.erase(), Placed::new(grids, points.into())?);
    let values = features.fence("features", points.len(), cx.stream())?;
    let spread = |blend: Blend<'_>| {
        let mut sums =
            cx.output().zeros(grids.voxel_count().saturating_mul(features.channels()))?;
        blend.add_transposed(cx, &values, &mut sums).map(|()| sums)
    };
    blend(cx, &points, features.channels(), &spread)?.downcast()
}

/// The gradient of [`sample`] for its points, given `upstream`, that of its result. On a plane of
/// voxel centres, it is the slope towards higher coordinates.
///
/// With the roles of the two swapped, it is the gradient of [`splat`] for its points. It checks as
/// those do, and takes no scratch for each point.
///
/// ```
/// # use cuscratch_alloc::{Context, Features, Stream};
/// # use cuscratch_topology::{self as topology, Transform};
/// # let cx = Context::new(Stream::host());
/// let grid = topology::from_ijk(&cx, &[[0, 0, 0], [1, 0, 0]], Transform::IDENTITY)?;
/// let (features, upstream) = (Features::new(&[4.0, 8.0], 1), Features::new(&[1.0], 1));
/// let slopes = topology::sample_backward(&cx, &grid, &[[0.25f32, 0.0, 0.0]], features, upstream)?;
/// assert_eq!(slopes.to_vec()?, [[4.0, -5.0, -5.0]]);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn sample_backward<'a, P: Point, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    grids: &Grids,
    points: impl Into<Ragged<'a, P>>,
    features: Features<'_>,
    upstream: Features<'_>,
) -> Result<Buffer<[f32; 3], O>> {
    pull(&cx.erase(), &Placed::new(grids, points.into())?, features, upstream)?.downcast()
}

fn blend(
    cx: &AnyContext,
    points: &Placed<'_>,
    channels: usize,
    work: &dyn Fn(Blend<'_>) -> Result<AnyArray<f32>>,
) -> Result<AnyArray<f32>> {
    points.checked(cx, |cloud, alarm| {
        let (mut rows, mut weights) = (
            blank(cx.scratch(), CORNERS * cloud.len())?,
            blank(cx.scratch(), CORNERS * cloud.len())?,
        );
        match cx.stream().queue() {
            _ if cloud.len() == 0 => {}
            None => cpu::weigh(points.grids, cloud, rows.host_mut(), weights.host_mut()),
            Some(_) => cuda::weigh(cx, points.grids, cloud, &mut rows, &mut weights, alarm)?,
        }
        alarm.seal()?;
        // SAFETY: the rows are the grids', and both callers give features for each of its voxels.
        work(unsafe { Blend::new(&rows, Some(&weights), CORNERS, 1, channels) })
    })
}

/// The fenced operands of [`sample_backward`].
struct Pull<'a> {
    grids: &'a Grids,
    features: Fenced<'a, f32>,
    upstream: Fenced<'a, f32>,
    channels: usize,
}

fn pull(
    cx: &AnyContext,
    points: &Placed<'_>,
    features: Features<'_>,
    upstream: Features<'_>,
) -> Result<AnyArray<[f32; 3]>> {
    let (grids, channels) = (points.grids, features.channels());
    if upstream.channels() != channels {
        return Err(Error::invalid("upstream", format!("it does not have {channels} channels")));
    }
    let features = features.fence("features", grids.voxel_count(), cx.stream())?;
    let pull = Pull {
        grids,
        features,
        upstream: upstream.fence("upstream", points.len(), cx.stream())?,
        channels,
    };
    points.checked(cx, |cloud: &Positions<'_>, alarm: &mut Alarm<'_>| {
        let mut gradients = blank(cx.output(), cloud.len())?;
        match cx.stream().queue() {
            _ if cloud.len() == 0 => {}
            None => cpu::pull(&pull, cloud, gradients.host_mut()),
            Some(_) => cuda::pull(cx, &pull, cloud, &mut gradients, alarm)?,
        }
        Ok(gradients)
    })
}
