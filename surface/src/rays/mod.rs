//! Rays into a band.

mod cpu;
mod cuda;
pub(crate) mod given;
pub(crate) mod stepper;

use cuscratch_alloc::{
    AnyContext, Buffer, Context, DeviceBuffer, Ragged, Result, ScratchBuffer, View,
};
use cuscratch_bvh::RayOptions;
use cuscratch_kernel::internal::Alarm;
use cuscratch_topology::{Grids, Point};
use given::Rays;

use crate::field::Field;
use crate::{AnyArray, blank};

/// The times that the stretch of a cell with a zero in it is halved.
const HALVINGS: u32 = 9;

/// The result of [`cast_rays`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Hits<O: ScratchBuffer = DeviceBuffer> {
    /// The hit is at `origin + t * direction`. A miss has infinity.
    pub t: Buffer<f32, O>,
    /// The direction in which the field rises there, which is outward. A miss has zeros.
    pub normals: Buffer<[f32; 3], O>,
}

/// The first zero along each ray of the trilinear field of `values`, one for each voxel, to within 0.01 voxel.
///
/// The values need not be distances. Cells are as for [`marching_cubes`](crate::marching_cubes), and a ray skips
/// each empty node in one step. On the GPU a call first reads all values once, into 224 bytes of scratch for each
/// leaf, so cast many rays at a time. Each ray takes 4 bytes more. A direction of zero misses. A ray that is not
/// finite is an error that names its row, which costs a wait for the host unless value checks are off.
///
/// ```
/// # use cuscratch_alloc::{Context, Stream};
/// # use cuscratch_bvh::RayOptions;
/// # use cuscratch_surface as surface;
/// # use cuscratch_topology::{self as topology, IndexBox, Transform};
/// # let cx = Context::new(Stream::host());
/// let cell = topology::from_dense(&cx, &[IndexBox::new([0; 3], [1; 3])], Transform::IDENTITY)?;
/// let (heights, down) = ([-0.25, 0.75].repeat(4), [[0.0, 0.0, -1.0]]);
/// let hits = surface::cast_rays(&cx, &cell, &heights, &[[0.5f32, 0.5, 9.0]], &down, RayOptions::default())?;
/// assert_eq!((hits.t.to_vec()?, hits.normals.to_vec()?), (vec![8.75], vec![[0.0, 0.0, 1.0]]));
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn cast_rays<'a, P: Point, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    grids: &Grids,
    values: impl Into<View<'a, f32>>,
    origins: impl Into<Ragged<'a, P>>,
    directions: impl Into<View<'a, P>>,
    options: RayOptions,
) -> Result<Hits<O>> {
    let stream = cx.stream();
    let rays = Rays::new(origins.into(), directions.into(), options, stream)?;
    let (t, normals) =
        run(&cx.erase(), &Field::new("values", grids, values.into(), stream)?, &rays)?;
    Ok(Hits { t: t.downcast()?, normals: normals.downcast()? })
}

fn run(
    cx: &AnyContext,
    field: &Field<'_>,
    rays: &Rays<'_>,
) -> Result<(AnyArray<f32>, AnyArray<[f32; 3]>)> {
    let len = rays.len();
    rays.check_members(field.grids)?;
    let (mut alarm, mut t, mut normals) =
        (Alarm::new(cx)?, blank(cx.output(), len)?, blank(cx.output(), len)?);
    match cx.stream().queue() {
        None => cpu::cast(field, rays, t.host_mut(), normals.host_mut()),
        Some(_) => cuda::cast(cx, field, rays, &mut t, &mut normals, &mut alarm)?,
    }
    alarm.wait(|| rays.find_non_finite())?;
    Ok((t, normals))
}
