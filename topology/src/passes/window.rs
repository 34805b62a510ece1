//! Operators in which each voxel makes a box of voxels: refining, coarsening, box dilation, and the
//! output grids of convolutions.

use cuscratch_alloc::{Context, Result, ScratchBuffer};

use crate::{ConvGeometry, GridBatch, Grids, Pass, PerAxis, chain};

/// Splits each voxel `v` into `factor * v + [0, factor)`. The children tile their parent in the
/// world, so the transform changes too, which NanoVDB's own refining and coarsening leave as it
/// was. One pass.
///
/// ```
/// # use cuscratch_alloc::{Context, Stream};
/// # use cuscratch_topology::{self as topology, Transform};
/// # let cx = Context::new(Stream::host());
/// # let voxel = topology::from_ijk(&cx, &[[0, 0, 0]], Transform::IDENTITY)?;
/// let fine = topology::refine(&cx, &voxel, 2)?;
/// assert_eq!((fine.voxel_count(), fine.transforms()[0]), (8, Transform::new(0.5, -0.25)?));
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn refine<S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    grids: &Grids,
    factor: impl PerAxis<i64>,
) -> Result<GridBatch<O>> {
    chain(cx, grids, &[Pass::refine(factor)])
}

/// Joins voxels into `floor(v / factor)`, each centred on its block in the world.
///
/// One pass up to a factor of 5, and beyond that a [`chain`] of one pass for each axis.
///
/// ```
/// # use cuscratch_alloc::{Context, Stream};
/// # use cuscratch_topology::{self as topology, Transform};
/// # let cx = Context::new(Stream::host());
/// let grid = topology::from_ijk(&cx, &[[-1, 0, 0], [0, 0, 0], [1, 1, 1]], Transform::IDENTITY)?;
/// let coarse = topology::coarsen(&cx, &grid, 2)?;
/// assert_eq!(topology::coordinates(&cx, &coarse)?.to_vec()?, [[-1, 0, 0], [0, 0, 0]]);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn coarsen<S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    grids: &Grids,
    factor: impl PerAxis<i64>,
) -> Result<GridBatch<O>> {
    chain(cx, grids, &[Pass::coarsen(factor)])
}

/// Every `v + [low, high]`, both ends included. With `low == high` it is a shift.
///
/// One pass up to a width of 34, and beyond that a [`chain`] of one pass for each axis.
///
/// ```
/// # use cuscratch_alloc::{Context, Stream};
/// # use cuscratch_topology::{self as topology, Transform};
/// # let cx = Context::new(Stream::host());
/// # let voxel = topology::from_ijk(&cx, &[[0, 0, 0]], Transform::IDENTITY)?;
/// assert_eq!(topology::box_dilate(&cx, &voxel, [-2, 0, 0], [2, 1, 0])?.voxel_count(), 10);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn box_dilate<S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    grids: &Grids,
    low: impl PerAxis<i32>,
    high: impl PerAxis<i32>,
) -> Result<GridBatch<O>> {
    chain(cx, grids, &[Pass::box_dilate(low, high)])
}

/// The outputs of a convolution: every `c` for which some `stride * c + t - (kernel - 1) / 2` is
/// active, with `t` in `[0, kernel)`. Voxels grow by `stride`, and each lies at the centre of its taps.
/// So an even kernel moves the origin by half an input voxel, and a kernel and a stride of 2 give the
/// [`coarsen`]ing.
///
/// One pass, unless the kernel or the stride is as wide as splits a [`box_dilate`] or a
/// [`coarsen`].
///
/// ```
/// # use cuscratch_alloc::{Context, Stream};
/// # use cuscratch_topology::{self as topology, Transform};
/// # let cx = Context::new(Stream::host());
/// let voxel = topology::from_ijk(&cx, &[[7, 0, 0]], Transform::IDENTITY)?;
/// let outputs = topology::conv_grid(&cx, &voxel, 3, 2)?;
/// assert_eq!(topology::coordinates(&cx, &outputs)?.to_vec()?, [[3, 0, 0], [4, 0, 0]]);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn conv_grid<S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    grids: &Grids,
    kernel: impl PerAxis<i64>,
    stride: impl PerAxis<i64>,
) -> Result<GridBatch<O>> {
    chain(cx, grids, &[Pass::conv(kernel, stride)])
}

/// [`conv_grid`] with a dilation or a padding: every target voxel that meets an active one.
///
/// ```
/// # use cuscratch_alloc::{Context, Stream};
/// # use cuscratch_topology::{self as topology, ConvGeometry, Transform};
/// # let cx = Context::new(Stream::host());
/// let voxel = topology::from_ijk(&cx, &[[7, 0, 0]], Transform::IDENTITY)?;
/// let geometry = ConvGeometry::new(3, 2).with_padding([0, 1, 1]);
/// let outputs = topology::conv_grid_with(&cx, &voxel, geometry)?;
/// assert_eq!(topology::coordinates(&cx, &outputs)?.to_vec()?, [[3, 0, 0]]);
/// assert_eq!(outputs.transforms()[0].to_world([3, 0, 0]), [7.0, 0.0, 0.0]);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn conv_grid_with<S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    grids: &Grids,
    geometry: ConvGeometry,
) -> Result<GridBatch<O>> {
    chain(cx, grids, &[Pass::conv_with(geometry)])
}

/// The outputs of a transposed convolution: every `stride * v + t - (kernel - 1) / 2`, with `t` in
/// `[0, kernel)`. Its transform undoes that of [`conv_grid`]. For a dilation or a padding, [`chain`] a
/// [`Pass::conv_transpose_with`].
///
/// One pass, unless the kernel is as wide as splits a [`box_dilate`].
///
/// ```
/// # use cuscratch_alloc::{Context, Stream};
/// # use cuscratch_topology::{self as topology, Transform};
/// # let cx = Context::new(Stream::host());
/// # let voxel = topology::from_ijk(&cx, &[[0, 0, 0]], Transform::IDENTITY)?;
/// assert_eq!(topology::conv_transpose_grid(&cx, &voxel, 3, 2)?.voxel_count(), 27);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn conv_transpose_grid<S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    grids: &Grids,
    kernel: impl PerAxis<i64>,
    stride: impl PerAxis<i64>,
) -> Result<GridBatch<O>> {
    chain(cx, grids, &[Pass::conv_transpose(kernel, stride)])
}
