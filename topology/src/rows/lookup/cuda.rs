use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::{Launch, Program, PtrMut, kernels};

use crate::grid::positions::{self, Positions, Rows};
use crate::tree::{self, Directory};
use crate::{AnyArray, AnyGrids};

const THREADS: u32 = 256;

kernels! {
    struct Kernels {
        fn lookup(batch: Directory, queries: Rows, rows: PtrMut<i64>);
    }
}

static LOOKUP: Program<Kernels> = Program::new("lookup", || {
    positions::source(tree::source()).code("lookup.cu", include_str!("lookup.cu"))
});

pub(super) fn lookup(
    cx: &AnyContext,
    grids: &AnyGrids,
    cloud: &Positions<'_>,
) -> Result<AnyArray<i64>> {
    let (kernels, all) = (LOOKUP.load(cx.stream())?, 0..grids.len());
    let (queries, _tables) = cloud.upload(cx, all.clone())?;
    let launch = Launch::over(cx.stream(), cloud.len(), THREADS);
    // SAFETY: both inputs are fenced and have the same members, and each query writes its row.
    unsafe {
        let mut rows = cx.output().uninit(cloud.len())?;
        kernels.lookup(launch, grids.directory(all), queries, (&mut rows).into())?;
        Ok(rows)
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_lookup() {
    cuscratch_kernel::internal::assert_compiles(&LOOKUP);
}
