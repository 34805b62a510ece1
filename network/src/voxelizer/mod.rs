//! A detector's voxelizer: from a sweep's points to a grid and its mean features.

mod cpu;
mod cuda;
mod settings;

use cuscratch_alloc::{
    AnyBuffer, AnyContext, Buffer, Context, DeviceBuffer, Error, Features, Fenced, Offsets, Ragged,
    Result, ScratchBuffer,
};
use cuscratch_kernel::internal::blank;
use cuscratch_topology::GridBatch;
use cuscratch_topology::internal::from_some_ijk;
use cuscratch_topology::internal::runner::{self, LiveRows};
use settings::Lattice;
pub use settings::Voxelizer;

use crate::{AnyArray, DType, Float, Shape};

/// The sort takes no more.
const MOST_POINTS: usize = (1 << 30) - 1;

/// The result of [`voxelize`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Voxelized<T, O: ScratchBuffer = DeviceBuffer> {
    /// One grid for each member. Voxel (0, 0, 0) has the box's lowest corner.
    pub grids: GridBatch<O>,
    /// For each voxel, the mean of the points that it has kept, with all their columns.
    pub features: Buffer<T, O>,
    /// For each point, the row of its voxel, or -1 if it has none.
    pub rows: Buffer<i64, O>,
    /// The box, in voxels.
    pub shape: Shape,
}

/// The voxels and features that spconv's `PointToVoxel` gives, with the mean of each voxel's points in the type `T`.
///
/// A point is a row of f32 or f64 that starts with x, y and z. With no `offsets`, all are one member. One that lies outside
/// the box, or has any value that is not finite, is dropped before anything is built. The others go to the voxel
/// `floor((p - low) / size)`, which is computed in their own type, as are the means. Both back ends, and all runs, give the same bits.
///
/// It waits as [`from_ijk`](cuscratch_topology::from_ijk) does, and twice as often if the cap on voxels takes effect. Beyond that
/// operator's scratch it takes up to 50 bytes for each point, and 4 for each that a voxel may keep, up to 32.
///
/// ```
/// # use cuscratch_alloc::{Context, Features, Stream};
/// # use cuscratch_network::{self as network, Voxelized, Voxelizer};
/// # let cx = Context::new(Stream::host());
/// let points = [[0.25f32, 0.0, 0.0, 7.0], [0.75, 0.0, 0.0, 9.0], [-1.0, 0.0, 0.0, 5.0]];
/// let voxelizer = Voxelizer::new([0.0; 3], [4.0; 3], 1.0).with_max_points(10);
/// let found: Voxelized<f32> = network::voxelize(&cx, Features::new(points.as_flattened(), 4), None, &voxelizer)?;
/// assert_eq!((found.features.to_vec()?, found.rows.to_vec()?), (vec![0.5, 0.0, 0.0, 8.0], vec![0, 0, -1]));
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn voxelize<T: Float, P: Float, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    points: Features<'_, P>,
    offsets: Option<&Offsets>,
    voxelizer: &Voxelizer,
) -> Result<Voxelized<T, O>> {
    let (len, channels) = (points.rows(), points.channels());
    if channels < 3 || P::DTYPE.sum() != P::DTYPE || len > MOST_POINTS {
        let reason = "there must be fewer than 2^30 rows of f32 or f64, each of which starts with x, y and z";
        return Err(Error::invalid("points", reason));
    }
    let values = points.fence("points", len, cx.stream())?.into_bytes();
    let offsets = &offsets.map_or_else(|| Offsets::new([0, len]), |given| Ok(given.clone()))?;
    let (lattice, live) = (voxelizer.lattice(P::DTYPE)?, LiveRows::of(cx.device(), offsets));
    let sweep =
        Sweep { values, types: [P::DTYPE, T::DTYPE], channels, offsets, live, lattice, voxelizer };
    let (grids, features, rows) = run(&cx.erase(), &sweep, len)?;
    Ok(Voxelized {
        grids: GridBatch::from_erased(grids),
        features: features.cast()?.downcast()?,
        rows: rows.downcast()?,
        shape: lattice.shape,
    })
}

/// Checked arguments.
struct Sweep<'a> {
    values: Fenced<'a, u8>,
    /// Of the points, and of their means.
    types: [DType; 2],
    channels: usize,
    offsets: &'a Offsets,
    live: LiveRows,
    lattice: Lattice,
    voxelizer: &'a Voxelizer,
}

/// The voxel of each point. One that is dropped has `NO_VOXEL`.
type Voxels = AnyArray<[i32; 3]>;

fn run(
    cx: &AnyContext,
    sweep: &Sweep<'_>,
    len: usize,
) -> Result<(GridBatch<AnyBuffer>, AnyArray<u8>, AnyArray<i64>)> {
    let (on_gpu, mut voxels) = (cx.stream().queue().is_some(), blank(cx.scratch(), len)?);
    Ragged::from((&voxels, sweep.offsets)).split()?;
    match on_gpu {
        true => cuda::locate(cx, sweep, &mut voxels)?,
        false => cpu::locate(sweep, voxels.host_mut()),
    }
    let grids = build(cx, sweep, &mut voxels)?;

    let row_bytes = sweep.channels * sweep.types[1].bytes();
    let (mut means, mut rows) =
        (blank(cx.output(), grids.rows() * row_bytes)?, blank(cx.output(), len)?);
    match on_gpu {
        true => cuda::average(cx, sweep, &grids, &voxels, &mut rows, &mut means)?,
        false => cpu::average(cx, sweep, &grids, voxels.host(), rows.host_mut(), means.host_mut())?,
    }
    Ok((grids, means, rows))
}

/// The grids, within the cap on voxels. The points of those beyond it are dropped.
fn build(cx: &AnyContext, sweep: &Sweep<'_>, voxels: &mut Voxels) -> Result<GridBatch<AnyBuffer>> {
    let of =
        |voxels: &Voxels| from_some_ijk(cx, voxels.view(), sweep.offsets, sweep.lattice.transform);
    let passes = |cap: usize, offsets: &Offsets| offsets.ranges().any(|rows| rows.len() > cap);
    let Some(cap) = sweep.voxelizer.max_voxels.filter(|&cap| passes(cap, sweep.offsets)) else {
        return of(voxels);
    };
    // The cap seldom takes effect, but a runner cannot look.
    if !runner::is_active(cx.device()) {
        let all = of(voxels)?;
        if !passes(cap, all.offsets()) {
            return Ok(all);
        }
    }
    let mut slots = cx.scratch().zeros(voxels.len() + voxels.len() / 2 + 1)?;
    match cx.stream().queue() {
        Some(_) => cuda::keep_first_voxels(cx, sweep, &slots, cap, voxels)?,
        None => cpu::keep_first_voxels(sweep, slots.host_mut(), cap, voxels.host_mut()),
    }
    drop(slots);
    of(voxels)
}

/// Equal voxels of one member have equal keys. The twin of `key_of`.
fn key_of(member: usize, [x, y, z]: [i32; 3]) -> u64 {
    ((member as u64) << 54) ^ ((x as u64) << 36) ^ ((y as u64) << 18) ^ z as u64
}
