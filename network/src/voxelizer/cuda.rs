use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::internal::fill;
use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::internal::{Groups, ItemSlot, ItemTable, Members, NO_ROW, Variants, blank};
use cuscratch_kernel::{Launch, Ptr, PtrMut, device_struct, exclusive_sum, kernels};
use cuscratch_topology::AnyGrids;
use cuscratch_topology::internal::NO_VOXEL;
use cuscratch_topology::internal::tree::{self, Directory};

use super::{Sweep, Voxels};
use crate::{AnyArray, DType};

const THREADS: u32 = 256;
/// Up to this cap, each voxel has a seat for each point that it may keep. Beyond it, points are sorted by voxel.
const MOST_SEATS: usize = 32;

device_struct! {
    /// A [`Sweep`].
    #[derive(Clone, Copy, Pod, Zeroable)]
    struct Points {
        values: Ptr<u8>,
        len: u32,
        channels: u32,
        /// How many are no padding. Null if all.
        live: Ptr<u64>,
        low: [f64; 3],
        voxel_size: [f64; 3],
        sides: [u32; 3],
        columns: [u32; 3],
    }

    /// The points of each row, in ascending order.
    #[derive(Clone, Copy, Pod, Zeroable)]
    struct Lists {
        points: PtrMut<u32>,
        /// Null if each row has `cap` seats, of which those that are left hold `NO_ITEM`.
        starts: Ptr<u32>,
        rows: u32,
        cap: u32,
    }
}

kernels! {
    struct Kernels {
        fn locate_points(points: Points, voxels: PtrMut<[i32; 3]>);
        fn claim_voxels(members: Members, len: u32, voxels: Ptr<[i32; 3]>, table: ItemTable, slots: PtrMut<u32>);
        fn flag_first_points(len: u32, table: ItemTable, slots: Ptr<u32>, flags: PtrMut<u64>);
        fn drop_late_voxels(members: Members, len: u32, table: ItemTable, slots: Ptr<u32>, ranks: Ptr<u64>, cap: u64, voxels: PtrMut<[i32; 3]>);
        fn find_rows(batch: Directory, members: Members, len: u32, voxels: Ptr<[i32; 3]>, rows: PtrMut<i64>, named: PtrMut<u32>, seats: Lists);
        fn average_points(points: Points, lists: Lists, means: PtrMut<u8>);
    }
}

/// By the types of the points and of their means.
static VOXELIZER: Variants<[DType; 2], Kernels> = Variants::new("voxelizer", |[point, mean]| {
    let base = ItemTable::source(Members::source(tree::source()));
    (mean.sum().alias(mean.alias(point.alias(base, "Real"), "Mean"), "Wide"))
        .constant("NO_VOXEL", NO_VOXEL)
        .constant("NO_ROW", NO_ROW)
        .code("voxelizer.cu", include_str!("voxelizer.cu"))
});

impl Sweep<'_> {
    fn len(&self) -> u32 {
        self.offsets.total() as u32
    }

    /// The kernels, and a launch with a thread for each point.
    fn kernels<'a>(&self, cx: &'a AnyContext) -> Result<(&'static Kernels, Launch<'a>)> {
        let launch = Launch::over(cx.stream(), self.offsets.total(), THREADS);
        Ok((VOXELIZER.get(self.types).load(cx.stream())?, launch))
    }

    fn points(&self) -> Points {
        Points {
            values: (&self.values).into(),
            len: self.len(),
            channels: self.channels as u32,
            live: self.live.on_gpu(),
            low: self.lattice.low,
            voxel_size: self.lattice.voxel_size,
            sides: self.lattice.shape.sides().map(|side| side as u32),
            columns: self.lattice.columns.map(|column| column as u32),
        }
    }
}

pub(super) fn locate(cx: &AnyContext, sweep: &Sweep<'_>, voxels: &mut Voxels) -> Result<()> {
    let (kernels, launch) = sweep.kernels(cx)?;
    // SAFETY: the points are fenced, and each has a voxel.
    unsafe { kernels.locate_points(launch, sweep.points(), voxels.into()) }
}

pub(super) fn keep_first_voxels(
    cx: &AnyContext,
    sweep: &Sweep<'_>,
    slots: &AnyArray<ItemSlot>,
    cap: usize,
    voxels: &mut Voxels,
) -> Result<()> {
    let ((kernels, launch), table, len) = (sweep.kernels(cx)?, ItemTable::of(slots), sweep.len());
    let (members, _offsets) = Members::upload(cx, sweep.offsets.as_slice())?;
    let (mut slots, mut ranks) =
        (blank(cx.scratch(), voxels.len())?, blank(cx.scratch(), voxels.len())?);
    // SAFETY: the table is empty and has more slots than there are points. Each kernel writes all that the next reads.
    unsafe {
        kernels.claim_voxels(
            launch,
            members,
            len,
            (&*voxels).into(),
            table,
            (&mut slots).into(),
        )?;
        kernels.flag_first_points(launch, len, table, (&slots).into(), (&mut ranks).into())?;
        exclusive_sum(cx.scratch(), &mut ranks)?;
        kernels.drop_late_voxels(
            launch,
            members,
            len,
            table,
            (&slots).into(),
            (&ranks).into(),
            cap as u64,
            voxels.into(),
        )
    }
}

/// The grids must be of this stream.
pub(super) fn average(
    cx: &AnyContext,
    sweep: &Sweep<'_>,
    grids: &AnyGrids,
    voxels: &Voxels,
    rows: &mut AnyArray<i64>,
    means: &mut AnyArray<u8>,
) -> Result<()> {
    let ((kernels, per_point), stream) = (sweep.kernels(cx)?, cx.stream());
    let (members, _offsets) = Members::upload(cx, sweep.offsets.as_slice())?;
    let cap = sweep.voxelizer.max_points.unwrap_or(usize::MAX).min(super::MOST_POINTS);
    let lists = Lists { rows: grids.rows() as u32, cap: cap as u32, ..Lists::zeroed() };
    let per_mean = Launch::over(stream, grids.rows() * sweep.channels, THREADS);
    // SAFETY: each array has its elements for every point or every row, and each list holds only points.
    unsafe {
        let (batch, rows) = (grids.directory(0..grids.len()), rows.into());
        let find_rows = |named, seats| {
            kernels.find_rows(
                per_point,
                batch,
                members,
                sweep.len(),
                voxels.into(),
                rows,
                named,
                seats,
            )
        };
        if cap <= MOST_SEATS {
            let mut seats = blank::<u32>(cx.scratch(), grids.rows() * cap)?;
            fill(stream, seats.device_ptr(), u8::MAX, seats.len() * size_of::<u32>())?;
            let lists = Lists { points: (&mut seats).into(), ..lists };
            find_rows(PtrMut::NULL, lists)?;
            return kernels.average_points(per_mean, sweep.points(), lists, means.into());
        }
        let mut named = blank(cx.scratch(), voxels.len())?;
        find_rows((&mut named).into(), lists)?;
        let Groups { mut order, starts } = Groups::new(cx.scratch(), &named, lists.rows)?;
        let lists = Lists { points: (&mut order).into(), starts: (&starts).into(), ..lists };
        kernels.average_points(per_mean, sweep.points(), lists, means.into())
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_voxelizer() {
    VOXELIZER.assert_compile([[DType::F32, DType::F16], [DType::F64, DType::Bf16]]);
}
