use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::{Launch, Program, PtrMut, kernels};

use crate::tree::{self, Directory};
use crate::{AnyArray, AnyGrids};

const THREADS: u32 = 256;

kernels! {
    struct Kernels {
        fn map_rows(from: Directory, to: Directory, rows: PtrMut<i64>);
    }
}

static ROW_MAP: Program<Kernels> =
    Program::new("row_map", || tree::source().code("row_map.cu", include_str!("row_map.cu")));

pub(super) fn map_rows(
    cx: &AnyContext,
    from: &AnyGrids,
    to: &AnyGrids,
    rows: &mut AnyArray<i64>,
) -> Result<()> {
    let launch = Launch::over(cx.stream(), 32 * from.capacity().leaves, THREADS);
    let [from, to] = [from, to].map(|grids| grids.directory(0..grids.len()));
    // SAFETY: both are fenced and have the same members, and there is a row for each of `from`.
    unsafe { ROW_MAP.load(cx.stream())?.map_rows(launch, from, to, rows.into()) }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_row_map() {
    cuscratch_kernel::internal::assert_compiles(&ROW_MAP);
}
