//! Grids from coordinates and from points.

mod cpu;
mod cuda;

use cuscratch_alloc::{AnyContext, Context, Offsets, Ragged, Result, ScratchBuffer, View};

use crate::engine::refill::Target;
use crate::engine::{Limit, build_with};
use crate::grid::positions::sealed::{Kind, Row};
use crate::grid::positions::{Positions, SomeIjk};
use crate::runner::{self, Origin};
use crate::{AnyBatch, GridBatch, Point, Transform};

const DEFAULT_LIMIT_BYTES: u64 = 1 << 30;
const DEFAULT_LIMIT_BYTES_PER_POINT: u64 = 1 << 10;
/// Eight upper nodes meet at the origin, so a few points around it take 2.4 MiB.
const DEFAULT_LIMIT_BYTES_PER_MEMBER: u64 = 4 << 20;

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
    voxelize(&cx.erase(), ijk.into(), transforms.as_ref(), |_, _| u64::MAX).map(GridBatch::new)
}

/// One grid for each member, of the voxels that hold its points. See [`Transform::to_voxel`].
///
/// It costs what [`from_ijk`] does. A point that is not finite, or whose voxel does not fit an
/// `i32`, is an error that names its row. So is a result over
/// [the limit](Context::with_max_bytes), which by default is 1 GiB, plus 4 MiB for each member and 1 KiB for each point: NanoVDB spends
/// 297 KiB on a voxel with no other within 4,096. [`lookup_points`](crate::lookup_points) gives each point's row.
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
    let cx = &cx.erase();
    voxelize(cx, points.into(), transforms.as_ref(), limit_of_points(cx)).map(GridBatch::new)
}

/// [`from_ijk`] within the limit of [`from_points`], of the rows whose x is not [`NO_VOXEL`](crate::internal::NO_VOXEL).
pub fn from_some_ijk(
    cx: &AnyContext,
    ijk: View<'_, [i32; 3]>,
    offsets: &Offsets,
    transform: Transform,
) -> Result<AnyBatch> {
    voxelize(cx, (ijk.cast::<SomeIjk>()?, offsets).into(), &[transform], limit_of_points(cx))
}

/// From the numbers of points and of members to bytes.
fn limit_of_points(cx: &AnyContext) -> impl FnOnce(u64, u64) -> u64 {
    |points, members| {
        let default = DEFAULT_LIMIT_BYTES
            + points * DEFAULT_LIMIT_BYTES_PER_POINT
            + members * DEFAULT_LIMIT_BYTES_PER_MEMBER;
        cx.max_bytes().map_or(default, |bytes| bytes as u64)
    }
}

fn voxelize<R: Row>(
    cx: &AnyContext,
    rows: Ragged<'_, R>,
    transforms: &[Transform],
    max_bytes: impl FnOnce(u64, u64) -> u64,
) -> Result<AnyBatch> {
    let (rows, offsets) = rows.split()?;
    let transforms = Transform::broadcast(transforms, offsets.members())?;
    let cloud = Positions::new(rows, &offsets, &transforms, cx.stream())?;
    let members = offsets.members() as u64;
    let hint = |bytes: u64| match members > 1 && members * DEFAULT_LIMIT_BYTES_PER_MEMBER > bytes {
        true => {
            "each member takes 0.3 to 2.4 MiB however few its points; take fewer at once, or raise the limit `with_max_bytes`"
        }
        false => {
            "the voxel size may be too small, or the points widely scattered; if they are right, raise the limit `with_max_bytes`"
        }
    };
    let limit = match (Limit::of_machine(cx), max_bytes(cloud.len() as u64, members)) {
        (machine, bytes) if machine.bytes < bytes => machine,
        (_, bytes) => Limit { bytes, hint: hint(bytes) },
    };
    let exact = |transforms| match cx.stream().queue() {
        None => build_with(cx, |chunk| cpu::count(cx, &cloud, chunk, limit), limit, transforms),
        Some(_) => build_with(cx, |chunk| cuda::count(cx, &cloud, chunk, limit), limit, transforms),
    };
    let origin = if R::KIND == Kind::Ijk { Origin::Voxels(cloud.len()) } else { Origin::Values };
    runner::build(cx, origin, transforms.clone(), exact, |cx, target| {
        refill_from(cx, &cloud, target)
    })
}

/// Puts the voxels of `rows` in a batch of fixed capacity, which must be fenced.
pub(crate) fn refill<R: Row>(
    cx: &AnyContext,
    rows: Ragged<'_, R>,
    target: Target<'_>,
) -> Result<()> {
    let ((rows, offsets), transforms) = (rows.split()?, target.room.transforms().to_vec());
    target.room.check_members(&offsets)?;
    refill_from(cx, &Positions::new(rows, &offsets, &transforms, cx.stream())?, target)
}

fn refill_from(cx: &AnyContext, cloud: &Positions<'_>, target: Target<'_>) -> Result<()> {
    match cx.stream().queue() {
        None => cpu::refill(cx, cloud, target),
        Some(_) => cuda::refill(cx, cloud, target),
    }
}
