//! Carrying values from one grid's rows to another's.

mod cpu;
mod cuda;

use bytemuck::Pod;
use cuscratch_alloc::{AnyContext, Buffer, Context, Features, Fenced, Result, ScratchBuffer};

use crate::{AnyArray, AnyGrids};

/// The size of the widest element.
const MAX_FILL_BYTES: usize = 64;

/// Rows for the voxels of `to`: the row of `features` where `from` has the voxel, and else `fill`.
///
/// An element is at most 64 bytes. The batches must have as many members, with transforms that
/// [agree](crate::Transform::agrees_with). It takes no scratch, and does not wait for the host.
///
/// ```
/// # use cuscratch_alloc::{Context, Features, Stream};
/// # use cuscratch_topology::{self as topology, Transform};
/// # let cx = Context::new(Stream::host());
/// let from = topology::from_ijk(&cx, &[[0, 0, 0], [1, 0, 0]], Transform::IDENTITY)?;
/// let to = topology::from_ijk(&cx, &[[1, 0, 0], [2, 0, 0]], Transform::IDENTITY)?;
/// let values = cx.upload(&[1.0f32, 2.0, 3.0, 4.0])?;
/// let carried = topology::inject(&cx, &from, &to, Features::new(&values, 2), -1.0)?;
/// assert_eq!(carried.to_vec()?, [3.0, 4.0, -1.0, -1.0]);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn inject<T: Pod, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    from: &AnyGrids,
    to: &AnyGrids,
    features: Features<'_, T>,
    fill: T,
) -> Result<Buffer<T, O>> {
    const { assert!(size_of::<T>() > 0 && size_of::<T>() <= MAX_FILL_BYTES) };
    let values = features.fence("features", from.rows(), cx.stream())?.into_bytes();
    let row_bytes = features.channels().saturating_mul(size_of::<T>());
    let injection =
        Injection { from, to, values: &values, row_bytes, fill: bytemuck::bytes_of(&fill) };
    run(&cx.erase(), injection)?.cast()?.downcast()
}

#[derive(Clone, Copy)]
struct Injection<'a> {
    from: &'a AnyGrids,
    to: &'a AnyGrids,
    values: &'a Fenced<'a, u8>,
    row_bytes: usize,
    /// One element.
    fill: &'a [u8],
}

fn run(cx: &AnyContext, injection: Injection<'_>) -> Result<AnyArray<u8>> {
    let (Injection { from, to, row_bytes, .. }, stream) = (injection, cx.stream());
    to.check_transforms(from.transforms(), "to")?;
    let _fences = [from.fence("from", stream)?, to.fence("to", stream)?];
    match (to.rows().saturating_mul(row_bytes), stream.queue()) {
        (0, _) => cx.output().zeros(0),
        (bytes, None) => cpu::inject(cx, injection, bytes),
        (bytes, Some(_)) => cuda::inject(cx, injection, bytes),
    }
}
