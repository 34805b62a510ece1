//! From voxels and points to rows.

mod cpu;
mod cuda;

use cuscratch_alloc::{AnyContext, Buffer, Context, Ragged, Result, ScratchBuffer};

use crate::grid::positions::Placed;
use crate::{AnyArray, AnyGrids, Point};

/// The row of each voxel of `ijk` in its member's grid, or -1 where it is not active.
///
/// `ijk` must have as many members as `grids`. It takes 56 bytes of scratch for each if there are
/// several, and does not wait for the host.
///
/// ```
/// # use cuscratch_alloc::{Context, Stream};
/// # use cuscratch_topology::{self as topology, Transform};
/// # let cx = Context::new(Stream::host());
/// let grid = topology::from_ijk(&cx, &[[4, 0, 0], [-4, 0, 0]], Transform::IDENTITY)?;
/// assert_eq!(topology::lookup(&cx, &grid, &[[4, 0, 0], [5, 0, 0]])?.to_vec()?, [1, -1]);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn lookup<'a, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    grids: &AnyGrids,
    ijk: impl Into<Ragged<'a, [i32; 3]>>,
) -> Result<Buffer<i64, O>> {
    run(&cx.erase(), &Placed::new(grids, ijk.into())?)?.downcast()
}

/// [`lookup`] of the voxel that holds each point. A point that is not finite gets -1.
///
/// ```
/// # use cuscratch_alloc::{Context, Stream};
/// # use cuscratch_topology::{self as topology, Transform};
/// # let cx = Context::new(Stream::host());
/// let grid = topology::from_ijk(&cx, &[[4, 0, 0]], Transform::new(0.5, 0.0)?)?;
/// let points = cx.upload(&[[2.1f32, 0.0, 0.0], [4.0, 0.0, 0.0]])?;
/// assert_eq!(topology::lookup_points(&cx, &grid, &points)?.to_vec()?, [0, -1]);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn lookup_points<'a, P: Point, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    grids: &AnyGrids,
    points: impl Into<Ragged<'a, P>>,
) -> Result<Buffer<i64, O>> {
    run(&cx.erase(), &Placed::new(grids, points.into())?)?.downcast()
}

fn run(cx: &AnyContext, queries: &Placed<'_>) -> Result<AnyArray<i64>> {
    queries.fenced(cx, |cloud| match cx.stream().queue() {
        Some(_) if cloud.len() > 0 => cuda::lookup(cx, queries.grids, cloud),
        Some(_) => cx.output().zeros(0),
        None => cpu::lookup(cx, queries.grids, cloud),
    })
}
