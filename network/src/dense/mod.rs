//! Between the rows of grids and dense tensors.

mod cpu;
mod cuda;

use bytemuck::Pod;
use cuscratch_alloc::internal::{branches, host_memory};
use cuscratch_alloc::{
    AnyContext, Buffer, Context, Error, Features, Fenced, Result, ScratchBuffer, View,
};
use cuscratch_kernel::internal::check_len;
use cuscratch_topology::internal::runner;
use cuscratch_topology::{self as topology, AnyGrids, IndexBox};

use crate::AnyArray;

/// The features as a `(members, channels, X, Y, Z)` tensor over `bounds`, with z running fastest.
///
/// A voxel that is not active gets zeros, and one outside the box is left out. An element has 1, 2,
/// 4 or 8 bytes. It takes 12 bytes of scratch for each row, and does not wait for the host.
/// [`features_from_dense`] is its adjoint, so each is the other's gradient.
///
/// ```
/// # use cuscratch_alloc::{Context, Features, Stream};
/// # use cuscratch_network as network;
/// # use cuscratch_topology::{self as topology, IndexBox, Transform};
/// # let cx = Context::new(Stream::host());
/// let grid = topology::from_ijk(&cx, &[[0, 0, 1], [0, 0, 9]], Transform::IDENTITY)?;
/// let bounds = IndexBox::new([0; 3], [0, 0, 2]);
/// let dense = network::to_dense(&cx, &grid, Features::new(&[1, 2, 3, 4], 2), bounds)?;
/// assert_eq!(dense.to_vec()?, [0, 1, 0, 0, 2, 0]);
/// assert_eq!(network::features_from_dense(&cx, &grid, &dense, 2, bounds)?.to_vec()?, [1, 2, 0, 0]);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn to_dense<T: Pod, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    grids: &AnyGrids,
    features: Features<'_, T>,
    bounds: IndexBox,
) -> Result<Buffer<T, O>> {
    let values = features.fence("features", grids.rows(), cx.stream())?;
    let shape = Shape::new::<T>(grids, features.channels(), bounds);
    copy(&cx.erase(), shape, Direction::ToDense, &values.into_bytes())?.cast()?.downcast()
}

/// A row for each voxel, from a tensor as [`to_dense`] makes it. One outside the box gets zeros.
pub fn features_from_dense<'a, T: Pod, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    grids: &AnyGrids,
    dense: impl Into<View<'a, T>>,
    channels: usize,
    bounds: IndexBox,
) -> Result<Buffer<T, O>> {
    let (dense, shape) =
        (dense.into().fence("dense", cx.stream())?, Shape::new::<T>(grids, channels, bounds));
    check_len("dense", dense.len(), &shape.of_dense())?;
    copy(&cx.erase(), shape, Direction::ToRows, &dense.into_bytes())?.cast()?.downcast()
}

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    ToDense,
    ToRows,
}

#[derive(Clone, Copy)]
struct Shape<'a> {
    grids: &'a AnyGrids,
    channels: usize,
    element_bytes: usize,
    min: [i32; 3],
    sides: [usize; 3],
}

impl<'a> Shape<'a> {
    fn new<T>(grids: &'a AnyGrids, channels: usize, bounds: IndexBox) -> Self {
        const { assert!(size_of::<T>().is_power_of_two() && size_of::<T>() <= 8) };
        let sides = bounds.extent().map(|side| side as usize);
        Self { grids, channels, element_bytes: size_of::<T>(), min: bounds.min, sides }
    }

    fn of_dense(&self) -> [usize; 5] {
        [self.grids.len(), self.channels, self.sides[0], self.sides[1], self.sides[2]]
    }
}

fn copy(
    cx: &AnyContext,
    shape: Shape<'_>,
    direction: Direction,
    values: &Fenced<'_, u8>,
) -> Result<AnyArray<u8>> {
    let lengths = match direction {
        Direction::ToDense => &shape.of_dense()[..],
        Direction::ToRows => &[shape.grids.rows(), shape.channels],
    };
    let bytes = lengths.iter().fold(shape.element_bytes, |bytes, &len| bytes.saturating_mul(len));
    let limit = cx.stream().queue().map_or_else(host_memory, |on| on.gpu.info.total_bytes as u64);
    if bytes as u64 > limit {
        return Err(Error::too_large(bytes as u64, limit, "the box may be too large"));
    }
    let _fence = shape.grids.fence("grids", cx.stream())?;
    let voxels = runner::fork(&cx.with_output_in_scratch(), &[shape.grids], |cx| {
        let voxels = topology::coordinates(cx, shape.grids)?;
        branches::mark_ready(cx.stream(), voxels.device_ptr()).map(|()| voxels)
    })?;
    let _fence = voxels.view().fence("grids", cx.stream())?;
    let mut result = cx.output().zeros(bytes)?;
    match cx.stream().queue() {
        _ if bytes == 0 || values.is_empty() => {}
        None => cpu::copy(shape, direction, voxels.host(), values.host(), result.host_mut()),
        Some(_) => cuda::copy(cx, shape, direction, &voxels, **values, &mut result)?,
    }
    Ok(result)
}
