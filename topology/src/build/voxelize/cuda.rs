use std::ops::Range;

use cuscratch_alloc::{AnyContext, Error, Result};
use cuscratch_kernel::{Launch, Program, PtrMut, kernels};

use crate::engine::cuda::{
    Cuda, Progress, Scatter, Table, bin, load_scatter, refill_by_scatter, table_source,
};
use crate::engine::refill::Target;
use crate::engine::{Counted, Forecast, Limit};
use crate::grid::positions::{self, Fault, Positions, Rows};
use crate::tree::Leaf;

const THREADS: u32 = 256;
const BLOCKS_PER_MULTIPROCESSOR: usize = 32;
/// The first table expects a lower node for every so many rows, and a few for each member.
const ROWS_PER_DRAFT: u64 = 8192;
const DRAFTS_PER_MEMBER: u64 = 2;
/// A sweep of LiDAR has a lower node for every 150 voxels or so, and a table that overflows costs
/// a wait. So the first so many rows count as an input of this size each, which buys a larger one.
const SPARSE_ROWS: usize = 3 << 17;
const BYTES_PER_SPARSE_ROW: usize = 16;

kernels! {
    struct Kernels {
        fn mark_rows(table: Table, rows: Rows);
        fn fill_leaves(table: Table, rows: Rows, leaves: PtrMut<Leaf>);
    }
}

static VOXELIZE: Program<Kernels> = Program::new("voxelize", || {
    positions::source(table_source()).code("voxelize.cu", include_str!("voxelize.cu"))
});

struct Sweeps<'a> {
    kernels: &'static Kernels,
    launch: Launch<'a>,
    rows: Rows,
}

impl<'a> Sweeps<'a> {
    fn new(cx: &'a AnyContext, rows: Rows) -> Result<Self> {
        let launch = Launch::over(cx.stream(), rows.len(), THREADS)
            .at_most_per_multiprocessor(BLOCKS_PER_MULTIPROCESSOR);
        Ok(Self { kernels: load_scatter(cx.stream(), &VOXELIZE)?, launch, rows })
    }
}

impl Scatter for Sweeps<'_> {
    const EXACT: bool = true;

    unsafe fn mark(&self, table: Table) -> Result<()> {
        // SAFETY: the caller's promise, and the rows are fenced.
        unsafe { self.kernels.mark_rows(self.launch, table, self.rows) }
    }

    fn fault(&self, progress: &Progress) -> Option<Error> {
        Fault::first(progress.non_finite, progress.out_of_range)
    }

    unsafe fn fill(&self, table: Table, leaves: PtrMut<Leaf>) -> Result<()> {
        // SAFETY: the caller's promise, and the rows are fenced.
        unsafe { self.kernels.fill_leaves(self.launch, table, self.rows, leaves) }
    }
}

pub(super) fn count<'a>(
    cx: &AnyContext,
    cloud: &Positions<'_>,
    members: Range<usize>,
    limit: Limit,
) -> Result<Counted<'a, Cuda>> {
    let (rows, _tables) = cloud.upload(cx, members.clone())?;
    let most_drafts = rows.len() as u64;
    let least_drafts = most_drafts / ROWS_PER_DRAFT + DRAFTS_PER_MEMBER * members.len() as u64;
    let input_bytes = rows.len().min(SPARSE_ROWS) * BYTES_PER_SPARSE_ROW;
    let sweeps = Sweeps::new(cx, rows)?;
    bin(cx, &sweeps, members, &Forecast { least_drafts, most_drafts, input_bytes }, limit)
}

pub(super) fn refill(cx: &AnyContext, cloud: &Positions<'_>, target: Target<'_>) -> Result<()> {
    let (rows, _tables) = cloud.upload(cx, 0..target.room.len())?;
    refill_by_scatter(cx, &Sweeps::new(cx, rows)?, target)
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_voxelize() {
    cuscratch_kernel::internal::assert_compiles(&VOXELIZE);
}
