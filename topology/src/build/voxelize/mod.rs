//! Grids from coordinates and from points.

mod cpu;
mod cuda;

use cuscratch_alloc::{AnyContext, Buffer, Context, DeviceBuffer, Ragged, Result, ScratchBuffer};

use crate::engine::refill::Target;
use crate::engine::{Limit, build_with};
use crate::grid::positions::Positions;
use crate::grid::positions::sealed::Row;
use crate::{GridBatch, Grids, Point, Transform, lookup_points};

const DEFAULT_LIMIT_BYTES: u64 = 1 << 30;
const DEFAULT_LIMIT_BYTES_PER_POINT: u64 = 1 << 10;

/// Settings of [`from_points_with`].
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct PointOptions {
    /// Also return the row of each point's voxel.
    pub rows: bool,
    /// The size over which the grids are refused. By default it is 1 GiB plus 1 KiB for each point.
    ///
    /// NanoVDB spends 297 KiB on a voxel with no other within 4,096, so a voxel size in the wrong
    /// unit would otherwise fill the card.
    pub max_bytes: Option<usize>,
}

impl PointOptions {
    /// Sets [`Self::rows`].
    #[must_use]
    pub fn with_rows(self) -> Self {
        Self { rows: true, ..self }
    }

    /// Sets [`Self::max_bytes`].
    #[must_use]
    pub fn with_max_bytes(self, bytes: usize) -> Self {
        Self { max_bytes: Some(bytes), ..self }
    }
}

/// The result of [`from_points_with`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Voxelized<O: ScratchBuffer = DeviceBuffer> {
    /// One grid for each member.
    pub grids: GridBatch<O>,
    /// The row of each point's voxel, if [`PointOptions::rows`] asked for it.
    pub rows: Option<Buffer<i64, O>>,
}

/// One grid for each member, of the voxels that its rows name, in any order and with any repeats.
///
/// It waits for the host twice, to size the leaves and then the trees, and again for each time that
/// very scattered input outgrows its table. Scratch is 96 bytes for each leaf and under 1 KiB for
/// each 128³ block that is touched, plus at most 4 MiB and a byte for every five rows.
///
/// ```
/// # use cuscratch_alloc::{Context, Offsets, Stream};
/// # use cuscratch_topology::{self as topology, Transform};
/// # let cx = Context::new(Stream::host());
/// let ijk = cx.upload(&[[0, 0, 0], [0, 0, 0], [-5, 2, 9]])?;
/// let offsets = Offsets::new([0, 2, 3])?;
/// let grids = topology::from_ijk(&cx, (&ijk, &offsets), Transform::IDENTITY)?;
/// assert_eq!(grids.offsets().as_slice(), [0, 1, 2]);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn from_ijk<'a, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    ijk: impl Into<Ragged<'a, [i32; 3]>>,
    transforms: impl AsRef<[Transform]>,
) -> Result<GridBatch<O>> {
    voxelize(&cx.erase(), ijk.into(), transforms.as_ref(), |_| u64::MAX).map(GridBatch::new)
}

/// One grid for each member, of the voxels that hold its points. See [`Transform::to_voxel`].
///
/// It costs what [`from_ijk`] does. A point that is not finite, or whose voxel does not fit an
/// `i32`, is an error that names its row. So is a result over [`PointOptions::max_bytes`].
///
/// ```
/// # use cuscratch_alloc::{Context, Stream};
/// # use cuscratch_topology::{self as topology, Transform};
/// # let cx = Context::new(Stream::host());
/// let points = cx.upload(&[[0.1f32, 0.0, 0.0], [-0.2, 0.0, 0.0], [0.3, 0.0, 0.0]])?;
/// let grid = topology::from_points(&cx, &points, Transform::new(0.5, 0.0)?)?;
/// assert_eq!(topology::coordinates(&cx, &grid)?.to_vec()?, [[0, 0, 0], [1, 0, 0]]);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn from_points<'a, P: Point, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    points: impl Into<Ragged<'a, P>>,
    transforms: impl AsRef<[Transform]>,
) -> Result<GridBatch<O>> {
    Ok(from_points_with(cx, points, transforms, PointOptions::default())?.grids)
}

/// [`from_points`] with options.
///
/// ```
/// # use cuscratch_alloc::{Context, Stream};
/// # use cuscratch_topology::{self as topology, PointOptions, Transform};
/// # let cx = Context::new(Stream::host());
/// let points = cx.upload(&[[9.0f64, 0.0, 0.0], [1.0, 0.0, 0.0], [9.2, 0.0, 0.0]])?;
/// let options = PointOptions::default().with_rows();
/// let voxelized = topology::from_points_with(&cx, &points, Transform::IDENTITY, options)?;
/// assert_eq!(voxelized.rows.unwrap().to_vec()?, [1, 0, 1]);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn from_points_with<'a, P: Point, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    points: impl Into<Ragged<'a, P>>,
    transforms: impl AsRef<[Transform]>,
    options: PointOptions,
) -> Result<Voxelized<O>> {
    let points = points.into();
    let max_bytes = |points: u64| match options.max_bytes {
        Some(bytes) => bytes as u64,
        None => DEFAULT_LIMIT_BYTES + points * DEFAULT_LIMIT_BYTES_PER_POINT,
    };
    let grids = GridBatch::new(voxelize(&cx.erase(), points, transforms.as_ref(), max_bytes)?);
    let rows = options.rows.then(|| lookup_points(cx, &grids, points)).transpose()?;
    Ok(Voxelized { grids, rows })
}

fn voxelize<R: Row>(
    cx: &AnyContext,
    rows: Ragged<'_, R>,
    transforms: &[Transform],
    max_bytes: impl FnOnce(u64) -> u64,
) -> Result<Grids> {
    let (rows, offsets) = rows.split()?;
    let transforms = Transform::broadcast(transforms, offsets.members())?;
    let cloud = Positions::new(rows, &offsets, &transforms, cx.stream())?;
    let hint = "the voxel size may be too small; if it is right, raise the option `max_bytes`";
    let limit = match (Limit::of_machine(cx), max_bytes(cloud.len() as u64)) {
        (machine, bytes) if machine.bytes < bytes => machine,
        (_, bytes) => Limit { bytes, hint },
    };
    let transforms = transforms.clone();
    match cx.stream().queue() {
        None => build_with(cx, |chunk| cpu::count(cx, &cloud, chunk, limit), limit, transforms),
        Some(_) => build_with(cx, |chunk| cuda::count(cx, &cloud, chunk, limit), limit, transforms),
    }
}

/// Puts the voxels of `rows` in a batch of fixed capacity, which must be fenced.
pub(crate) fn refill<R: Row>(
    cx: &AnyContext,
    rows: Ragged<'_, R>,
    target: Target<'_>,
) -> Result<()> {
    let ((rows, offsets), transforms) = (rows.split()?, target.room.grids.transforms().to_vec());
    target.room.grids.check_members(&offsets)?;
    let cloud = Positions::new(rows, &offsets, &transforms, cx.stream())?;
    match cx.stream().queue() {
        None => cpu::refill(cx, &cloud, target),
        Some(_) => cuda::refill(cx, &cloud, target),
    }
}
