//! Rays through a grid's voxels: count what each meets, size the result, and walk again to write it.

mod cpu;
mod cuda;

use cuscratch_alloc::internal::host_memory;
use cuscratch_alloc::{
    AnyContext, Buffer, Context, DeviceBuffer, Error, Fenced, Ragged, Result, ScratchBuffer, View,
};
use cuscratch_bvh::RayOptions;
use cuscratch_kernel::exclusive_sum;
use cuscratch_kernel::internal::{Alarm, check_len};
use cuscratch_surface::internal::Rays;
use cuscratch_topology::{AnyGrids, Point};
use derive_setters::Setters;

use crate::{AnyArray, blank};

/// A step may be no shorter than this, in voxels.
const FINEST_STEP: f64 = 1.0 / 4096.0;

/// Settings of [`march_voxels`] and [`march_samples`]. `Jitter` is what holds a number for each ray: a view or a tensor.
#[derive(Clone, Copy, Debug, Setters)]
#[setters(prefix = "with_", strip_option)]
#[non_exhaustive]
pub struct MarchOptions<Jitter> {
    /// Where rays start, in lengths of their direction. The default is 0.
    pub t_min: f32,
    /// Where they end. The default is infinity.
    pub t_max: f32,
    /// Only for samples: how far into its step each ray's lie, from 0 to 1. The default is 0.5 for all.
    #[setters(into)]
    pub jitter: Option<Jitter>,
    /// Give the result room for exactly this many entries, and so do not wait for the host to size it.
    ///
    /// The first ray whose entries do not all fit gets none, nor do those after it. Unused entries have the ray and the row -1,
    /// and no length.
    pub capacity: Option<usize>,
}

impl<Jitter> Default for MarchOptions<Jitter> {
    fn default() -> Self {
        let RayOptions { t_min, t_max, .. } = RayOptions::default();
        Self { t_min, t_max, jitter: None, capacity: None }
    }
}

/// What rays have met: each ray's entries in order, one ray after another. [`composite`](crate::composite) takes it as it is.
#[derive(Debug)]
#[non_exhaustive]
pub struct Marched<O: ScratchBuffer = DeviceBuffer> {
    /// Where each ray's entries start, and the last one's end.
    pub offsets: Buffer<i64, O>,
    /// For each entry: its ray, counted through the whole batch.
    pub rays: Buffer<i64, O>,
    /// The row of its voxel.
    pub rows: Buffer<i64, O>,
    /// It lies at `origin + t * direction`. For a voxel, that is midway through it.
    pub t: Buffer<f32, O>,
    /// The length of ray that it stands for, in the world's units.
    pub lengths: Buffer<f32, O>,
    /// From [`march_voxels`]: the `t` at which the ray enters its voxel, and that at which it leaves.
    pub spans: Option<Buffer<[f32; 2], O>>,
    /// One number: how many entries there are. If that exceeds a [`MarchOptions::capacity`], some were left out.
    pub needed: Buffer<i64, O>,
}

/// The active voxels that each ray passes through, in its own member.
///
/// A voxel that a ray only touches is left out. A ray along a face is in the voxel on its higher side, as a point would be, and one
/// with no direction meets nothing. Each empty node is skipped in one step.
///
/// Without a capacity it waits for the host once, and a result over [the limit](Context::with_max_bytes) is
/// [`Error::TooLarge`]. A ray that is not finite is an error that names its row, which costs a wait unless value checks are off.
/// Scratch is 8 bytes for each ray. A GPU takes 4 more, and up to 768 within a 32nd of its memory and half of any scratch budget.
///
/// ```
/// # use cuscratch_alloc::{Context, Stream};
/// # use cuscratch_topology::{self as topology, Transform};
/// # let cx = Context::new(Stream::host());
/// let grid = topology::from_ijk(&cx, &[[2, 0, 0], [900, 0, 0]], Transform::IDENTITY)?;
/// let met = cuscratch_volume::march_voxels(&cx, &grid, &[[0.0f32; 3]], &[[1.0, 0.0, 0.0]], Default::default())?;
/// assert_eq!(met.spans.unwrap().to_vec()?, [[1.5, 2.5], [899.5, 900.5]]);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn march_voxels<'a, P: Point, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    grids: &AnyGrids,
    origins: impl Into<Ragged<'a, P>>,
    directions: impl Into<View<'a, P>>,
    options: MarchOptions<View<'_, f32>>,
) -> Result<Marched<O>> {
    if options.jitter.is_some() {
        return Err(Error::invalid("jitter", "it is only for `march_samples`"));
    }
    let rays = Rays::new(origins.into(), directions.into(), range_of(options), cx.stream())?;
    run(&cx.erase(), grids, &rays, None, options)?.into_marched(true)
}

/// The samples at `t_min + (n + jitter) * step`, for whole `n` from 0 on, that lie in active voxels.
///
/// `step` is in lengths of each ray's direction, as `t` is, and no less than a 4,096th of a voxel is taken. The rest is as for
/// [`march_voxels`].
///
/// ```
/// # use cuscratch_alloc::{Context, Stream};
/// # use cuscratch_topology::{self as topology, Transform};
/// # let cx = Context::new(Stream::host());
/// let grid = topology::from_ijk(&cx, &[[2, 0, 0], [900, 0, 0]], Transform::IDENTITY)?;
/// let samples = cuscratch_volume::march_samples(&cx, &grid, &[[0.0f32; 3]], &[[1.0, 0.0, 0.0]], 0.5, Default::default())?;
/// assert_eq!((samples.t.to_vec()?, samples.rows.to_vec()?), (vec![1.75, 2.25, 899.75, 900.25], vec![0, 0, 1, 1]));
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn march_samples<'a, P: Point, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    grids: &AnyGrids,
    origins: impl Into<Ragged<'a, P>>,
    directions: impl Into<View<'a, P>>,
    step: f64,
    options: MarchOptions<View<'_, f32>>,
) -> Result<Marched<O>> {
    if !((step as f32).is_normal() && step > 0.0) {
        return Err(Error::invalid("step", format!("{step} is not positive and finite")));
    }
    let rays = Rays::new(origins.into(), directions.into(), range_of(options), cx.stream())?;
    run(&cx.erase(), grids, &rays, Some(step), options)?.into_marched(false)
}

fn range_of<Jitter>(options: MarchOptions<Jitter>) -> RayOptions {
    RayOptions::default().with_t_min(options.t_min).with_t_max(options.t_max)
}

/// A checked call.
struct March<'a> {
    grids: &'a AnyGrids,
    rays: &'a Rays<'a>,
    /// `None` for voxels.
    step: Option<f64>,
    jitter: Option<Fenced<'a, f32>>,
}

/// The buffers of a [`Marched`]. Samples have no spans.
struct Entries {
    offsets: AnyArray<i64>,
    rays: AnyArray<i64>,
    rows: AnyArray<i64>,
    t: AnyArray<f32>,
    lengths: AnyArray<f32>,
    spans: AnyArray<[f32; 2]>,
    needed: AnyArray<i64>,
}

impl Entries {
    /// It refuses more than the context or its device allows.
    fn new(cx: &AnyContext, march: &March<'_>, len: u64) -> Result<Self> {
        let has_spans = march.step.is_none();
        let bytes = len.saturating_mul(if has_spans { 32 } else { 24 });
        let machine =
            cx.stream().queue().map_or_else(host_memory, |on| on.gpu.info.total_bytes as u64);
        let limit = cx.max_bytes().map_or(machine, |bytes| machine.min(bytes as u64));
        if bytes > limit {
            return Err(Error::too_large(
                bytes,
                limit,
                "march fewer rays at a time, or take a longer step",
            ));
        }
        let (output, len) = (cx.output(), len as usize);
        Ok(Self {
            offsets: blank(output, march.rays.len() + 1)?,
            rays: blank(output, len)?,
            rows: blank(output, len)?,
            t: blank(output, len)?,
            lengths: blank(output, len)?,
            spans: blank(output, if has_spans { len } else { 0 })?,
            needed: blank(output, 1)?,
        })
    }

    fn into_marched<O: ScratchBuffer>(self, has_spans: bool) -> Result<Marched<O>> {
        Ok(Marched {
            offsets: self.offsets.downcast()?,
            rays: self.rays.downcast()?,
            rows: self.rows.downcast()?,
            t: self.t.downcast()?,
            lengths: self.lengths.downcast()?,
            spans: has_spans.then(|| self.spans.downcast()).transpose()?,
            needed: self.needed.downcast()?,
        })
    }
}

fn run(
    cx: &AnyContext,
    grids: &AnyGrids,
    rays: &Rays<'_>,
    step: Option<f64>,
    options: MarchOptions<View<'_, f32>>,
) -> Result<Entries> {
    let (_fence, len) = (grids.fence("grids", cx.stream())?, rays.len());
    rays.check_members(grids)?;
    options.jitter.map_or(Ok(()), |jitter| check_len("jitter", jitter.len(), &[len]))?;
    if let (None, Some(queue)) = (options.capacity, cx.stream().queue()) {
        queue.refuse_capture("marching rays without a capacity")?;
    }
    let jitter = options.jitter.map(|jitter| jitter.fence("jitter", cx.stream())).transpose()?;
    let (march, mut alarm) = (March { grids, rays, step, jitter }, Alarm::new(cx)?);
    let allocate = |starts: &mut AnyArray<u64>| {
        exclusive_sum(cx.scratch(), starts)?;
        let counted = || Ok(starts.view().slice(len..)?.to_vec()?[0]);
        Entries::new(
            cx,
            &march,
            options.capacity.map_or_else(counted, |capacity| Ok::<_, Error>(capacity as u64))?,
        )
    };
    let counts = cx.scratch().zeros(len + 1)?;
    let entries = match cx.stream().queue() {
        None => cpu::march(&march, counts, allocate)?,
        Some(_) => cuda::march(cx, &march, counts, &mut alarm, allocate)?,
    };
    alarm.wait(|| march.find_bad_ray()).map(|()| entries)
}

impl March<'_> {
    /// It copies all rays, so it is for errors.
    fn find_bad_ray(&self) -> Result<()> {
        self.rays.find_non_finite()?;
        let jitter = self.jitter.as_ref().map(|jitter| jitter.to_vec()).transpose()?;
        if let Some(ray) = jitter.iter().flatten().position(|jitter| !(0.0..=1.0).contains(jitter))
        {
            return Err(Error::invalid("jitter", format!("that of ray {ray} is not from 0 to 1")));
        }
        let Some(step) = self.step else { return Ok(()) };
        match self
            .rays
            .speeds(self.grids)?
            .into_iter()
            .position(|speed| speed > 0.0 && speed * step < FINEST_STEP)
        {
            Some(ray) => Err(Error::invalid(
                "step",
                format!("it takes ray {ray} less than a 4,096th of a voxel"),
            )),
            None => Ok(()),
        }
    }
}
