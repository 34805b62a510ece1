//! A band's value anywhere.

mod cpu;
mod cuda;

use cuscratch_alloc::{
    AnyContext, Buffer, Context, DeviceBuffer, Fenced, Offsets, Ragged, Result, ScratchBuffer,
};
use cuscratch_kernel::DType;
use cuscratch_kernel::internal::Alarm;
use cuscratch_topology::Point;

use crate::band::{LEAST_FOR_SIDES, Sided};
use crate::field::check_positions;
use crate::{AnyArray, BandView, blank};

/// The result of [`sample`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Samples<O: ScratchBuffer = DeviceBuffer> {
    /// In the world's units, and negative inside.
    pub distances: Buffer<f32, O>,
    /// Their derivatives along x, y and z. Near the surface that is its outward normal, and far from it zero.
    pub gradients: Buffer<[f32; 3], O>,
}

/// The trilinear field of a band at each point. A voxel that is not active counts as the half-width, and as its
/// negative inside. So the sign is right anywhere, also deep in a solid.
///
/// A point that is not finite is an error that names its row, which costs a wait for the host unless value checks are off.
///
/// ```
/// # use cuscratch_alloc::{Context, Stream};
/// # use cuscratch_surface as surface;
/// # use cuscratch_topology::{Mesh, MeshOptions, Transform};
/// # let cx = Context::new(Stream::host());
/// let corners = [[0.0f32, 0.0, 0.0], [90.0, 0.0, 0.0], [0.0, 90.0, 0.0], [0.0, 0.0, 90.0]];
/// let mesh = Mesh::new(&corners, &[[0, 2, 1], [0, 1, 3], [0, 3, 2], [1, 2, 3]])?;
/// let band = surface::signed_band(&cx, &mesh, Transform::IDENTITY, MeshOptions::default())?;
/// let found = surface::sample(&cx, &band, &[[20.0f32, 20.0, -1.5], [20.0, 20.0, 20.0], [0.0, 0.0, 1e6]])?;
/// assert_eq!(found.distances.to_vec()?, [1.5, -3.0, 3.0]);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn sample<'a, P: Point, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    band: impl Into<BandView<'a>>,
    points: impl Into<Ragged<'a, P>>,
) -> Result<Samples<O>> {
    let (cx, band) = (&cx.erase(), band.into());
    let (points, offsets) = points.into().split()?;
    offsets.check_members("points", "the band", band.grids.len())?;
    let job = Job {
        band: band.sided(cx, "band", LEAST_FOR_SIDES)?,
        reaches: band.reaches(),
        points: points.fence("points", cx.stream())?.into_bytes(),
        dtype: P::DTYPE,
        offsets: &offsets,
    };
    let (distances, gradients) = run(cx, &job)?;
    Ok(Samples { distances: distances.downcast()?, gradients: gradients.downcast()? })
}

/// Fenced arguments.
struct Job<'a> {
    band: Sided<'a>,
    reaches: Vec<f32>,
    points: Fenced<'a, u8>,
    dtype: DType,
    offsets: &'a Offsets,
}

fn run(cx: &AnyContext, job: &Job<'_>) -> Result<(AnyArray<f32>, AnyArray<[f32; 3]>)> {
    let (mut alarm, len) = (Alarm::new(cx)?, job.offsets.total());
    let (mut distances, mut gradients) = (blank(cx.output(), len)?, blank(cx.output(), len)?);
    match cx.stream().queue() {
        None => cpu::sample(job, distances.host_mut(), gradients.host_mut()),
        Some(_) => cuda::sample(cx, job, &mut distances, &mut gradients, &mut alarm)?,
    }
    alarm.wait(|| check_positions("points", &job.points, job.dtype))?;
    Ok((distances, gradients))
}
