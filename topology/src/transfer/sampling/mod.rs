//! Sampling features between voxel centres, and its adjoint.

mod cpu;
mod cuda;
mod options;

use cuscratch_alloc::{
    AnyContext, Buffer, Context, Error, Features, Fenced, Ragged, Result, ScratchBuffer,
};
use cuscratch_kernel::internal::{Alarm, Blend, blank};

pub use self::options::{Basis, SampleOptions};
use crate::grid::positions::{Placed, Positions};
use crate::{AnyArray, AnyGrids, Point};

/// A point's place between two voxel centres is rounded to one of so many. Dividing by a sum of weights
/// would otherwise magnify the rounding of a point that is meant to lie on an inactive voxel's centre.
const FRACTIONS: f64 = (1 << 24) as f64;

/// The features at each point, interpolated between the active ones of the eight voxel centres around
/// it. Their weights are divided by their sum, so a constant field does not fade at its boundary. A
/// point at which no active voxel has any weight gets zeros.
///
/// `features` has a row for each voxel, and the result one for each point. A point that is not
/// finite is an error that names its row, which costs a wait for the host unless value checks are
/// off. It takes 64 bytes of scratch for each point. Points and voxels must each be
/// fewer than 2^32 - 1.
///
/// ```
/// # use cuscratch_alloc::{Context, Features, Stream};
/// # use cuscratch_topology::{self as topology, Transform};
/// # let cx = Context::new(Stream::host());
/// let grid = topology::from_ijk(&cx, &[[0, 0, 0], [1, 0, 0]], Transform::IDENTITY)?;
/// let points = [[0.25f32, 0.0, 0.0], [1.5, 0.0, 0.0]];
/// let sampled = topology::sample(&cx, &grid, &points, Features::new(&[4.0, 8.0], 1))?;
/// assert_eq!(sampled.to_vec()?, [5.0, 8.0]);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn sample<'a, P: Point, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    grids: &AnyGrids,
    points: impl Into<Ragged<'a, P>>,
    features: Features<'_>,
) -> Result<Buffer<f32, O>> {
    sample_with(cx, grids, points, features, SampleOptions::default())
}

/// [`sample`] with options. It takes 8 bytes of scratch for each voxel that a point meets, or 20 with the
/// gradient.
///
/// ```
/// # use cuscratch_alloc::{Context, Features, Stream};
/// # use cuscratch_topology::{self as topology, SampleOptions, Transform};
/// # let cx = Context::new(Stream::host());
/// let grid = topology::from_ijk(&cx, &[[0, 0, 0], [1, 0, 0]], Transform::IDENTITY)?;
/// let (points, distances) = ([[0.25f32, 0.0, 0.0], [90.0, 0.0, 0.0]], Features::new(&[-1.0, 1.0], 1));
/// let options = SampleOptions::default().with_background(3.0).with_gradient();
/// let sampled = topology::sample_with(&cx, &grid, &points, distances, options)?;
/// assert_eq!(sampled.to_vec()?, [-0.5, 2.0, 3.5, 3.5, 3.0, 0.0, 0.0, 0.0]);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn sample_with<'a, P: Point, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    grids: &AnyGrids,
    points: impl Into<Ragged<'a, P>>,
    features: Features<'_>,
    options: SampleOptions,
) -> Result<Buffer<f32, O>> {
    gather(&cx.erase(), &Placed::new(grids, points.into())?, features, options)?.downcast()
}

/// Spreads each point's features over the eight voxels around it, with the weights of [`sample`].
/// So the active ones get all of it.
///
/// Each of the two is the other's gradient for the features. It checks and costs what `sample`
/// does. A GPU adds by atomics, unless the context asks for
/// [`Determinism`](cuscratch_alloc::Determinism).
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
    grids: &AnyGrids,
    points: impl Into<Ragged<'a, P>>,
    features: Features<'_>,
) -> Result<Buffer<f32, O>> {
    splat_with(cx, grids, points, features, SampleOptions::default())
}

/// [`splat`] with the weights of [`sample_with`], whose gradient for the features it is. So with
/// [`SampleOptions::gradient`], `features` has four rows for each point. With a background of any value,
/// the share of a voxel that is not active is dropped.
pub fn splat_with<'a, P: Point, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    grids: &AnyGrids,
    points: impl Into<Ragged<'a, P>>,
    features: Features<'_>,
    options: SampleOptions,
) -> Result<Buffer<f32, O>> {
    spread(&cx.erase(), &Placed::new(grids, points.into())?, features, options)?.downcast()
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
/// assert_eq!(slopes.to_vec()?, [[4.0, 0.0, 0.0]]);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn sample_backward<'a, P: Point, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    grids: &AnyGrids,
    points: impl Into<Ragged<'a, P>>,
    features: Features<'_>,
    upstream: Features<'_>,
) -> Result<Buffer<[f32; 3], O>> {
    sample_backward_with(cx, grids, points, features, upstream, SampleOptions::default())
}

/// [`sample_backward`] for [`sample_with`]. With no background or one of 0, it serves [`splat_with`] too.
pub fn sample_backward_with<'a, P: Point, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    grids: &AnyGrids,
    points: impl Into<Ragged<'a, P>>,
    features: Features<'_>,
    upstream: Features<'_>,
    options: SampleOptions,
) -> Result<Buffer<[f32; 3], O>> {
    backward(&cx.erase(), &Placed::new(grids, points.into())?, features, upstream, options)?
        .downcast()
}

/// For each point, the rows of the voxels around it, and for each part of its result, their weights.
struct Taps {
    rows: AnyArray<u32>,
    weights: AnyArray<f32>,
    options: SampleOptions,
}

impl Taps {
    fn with<T>(
        cx: &AnyContext,
        points: &Placed<'_>,
        options: SampleOptions,
        work: impl FnOnce(&Self) -> Result<T>,
    ) -> Result<T> {
        options.check()?;
        points.checked(cx, |cloud, alarm| {
            let len = options.basis.taps() * cloud.len();
            let mut taps = Self {
                rows: blank(cx.scratch(), len)?,
                weights: blank(cx.scratch(), len * options.parts())?,
                options,
            };
            match cx.stream().queue() {
                _ if len == 0 => {}
                None => cpu::weigh(points.grids, cloud, &mut taps),
                Some(_) => cuda::weigh(cx, points.grids, cloud, &mut taps, alarm)?,
            }
            alarm.seal()?;
            work(&taps)
        })
    }

    /// # Safety
    /// It must be given features for each voxel of the grids.
    unsafe fn blend(&self, channels: usize) -> Blend<'_> {
        // SAFETY: the rows are the grids', and the rest is the caller's promise.
        unsafe {
            Blend::new(
                &self.rows,
                Some(&self.weights),
                self.options.basis.taps(),
                self.options.parts(),
                channels,
            )
        }
    }
}

fn gather(
    cx: &AnyContext,
    points: &Placed<'_>,
    features: Features<'_>,
    options: SampleOptions,
) -> Result<AnyArray<f32>> {
    let (values, channels) =
        (features.fence("features", points.grids.rows(), cx.stream())?, features.channels());
    Taps::with(cx, points, options, |taps| {
        // SAFETY: the features have a row for each voxel.
        let mut sampled = unsafe { taps.blend(channels) }.apply(cx, &values)?;
        match cx.stream().queue() {
            _ if options.fill() == 0.0 || sampled.is_empty() => {}
            None => cpu::add_background(taps, channels, sampled.host_mut()),
            Some(_) => cuda::add_background(cx, taps, channels, &mut sampled)?,
        }
        Ok(sampled)
    })
}

fn spread(
    cx: &AnyContext,
    points: &Placed<'_>,
    features: Features<'_>,
    options: SampleOptions,
) -> Result<AnyArray<f32>> {
    let (values, channels) = (
        features.fence("features", points.len() * options.parts(), cx.stream())?,
        features.channels(),
    );
    Taps::with(cx, points, options, |taps| {
        let mut sums = cx.output().zeros(points.grids.rows().saturating_mul(channels))?;
        // SAFETY: the sums have a row for each voxel.
        unsafe { taps.blend(channels) }.add_transposed(cx, &values, &mut sums).map(|()| sums)
    })
}

/// The fenced operands of [`sample_backward`].
struct Backward<'a> {
    grids: &'a AnyGrids,
    features: Fenced<'a, f32>,
    upstream: Fenced<'a, f32>,
    channels: usize,
    options: SampleOptions,
}

fn backward(
    cx: &AnyContext,
    points: &Placed<'_>,
    features: Features<'_>,
    upstream: Features<'_>,
    options: SampleOptions,
) -> Result<AnyArray<[f32; 3]>> {
    options.check()?;
    let (grids, channels) = (points.grids, features.channels());
    if upstream.channels() != channels {
        return Err(Error::invalid("upstream", format!("it does not have {channels} channels")));
    }
    let features = features.fence("features", grids.rows(), cx.stream())?;
    let pass = Backward {
        grids,
        features,
        upstream: upstream.fence("upstream", points.len() * options.parts(), cx.stream())?,
        channels,
        options,
    };
    points.checked(cx, |cloud: &Positions<'_>, alarm: &mut Alarm<'_>| {
        let mut gradients = blank(cx.output(), cloud.len())?;
        match cx.stream().queue() {
            _ if cloud.len() == 0 => {}
            None => cpu::backward(&pass, cloud, gradients.host_mut()),
            Some(_) => cuda::backward(cx, &pass, cloud, &mut gradients, alarm)?,
        }
        Ok(gradients)
    })
}
