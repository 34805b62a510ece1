use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::{Launch, Program, Ptr, PtrMut, kernels};

use super::{Keying, Windows};
use crate::tree::{self, Directory};
use crate::{AnyArray, Coord, Grids};

const THREADS: u32 = 256;

kernels! {
    struct Kernels {
        fn key_rows(
            batch: Directory,
            rows: u32,
            voxels: Ptr<Coord>,
            keying: Keying,
            last_key: u64,
            keys: PtrMut<u64>,
            order: PtrMut<u32>,
        );
        fn widen(order: Ptr<u32>, rows: u32, widened: PtrMut<i64>);
    }
}

static CURVE: Program<Kernels> = Program::new("curve", || {
    Windows::source(tree::source()).code("curve.cu", include_str!("curve.cu"))
});

pub(super) fn key_rows(
    cx: &AnyContext,
    grids: &Grids,
    voxels: &AnyArray<Coord>,
    keying: Keying,
    keys: &mut AnyArray<u64>,
    order: &mut AnyArray<u32>,
) -> Result<()> {
    // SAFETY: the grids are fenced, each array has an entry for each row, and the order is read only
    // after a first sort has made it a permutation.
    unsafe {
        CURVE.load(cx.stream())?.key_rows(
            Launch::over(cx.stream(), voxels.len(), THREADS),
            grids.directory(0..grids.len()),
            voxels.len() as u32,
            voxels.into(),
            keying,
            keying.last_key(),
            keys.into(),
            order.into(),
        )
    }
}

pub(super) fn widen(
    cx: &AnyContext,
    order: &AnyArray<u32>,
    widened: &mut AnyArray<i64>,
) -> Result<()> {
    let (launch, rows) = (Launch::over(cx.stream(), order.len(), THREADS), order.len() as u32);
    // SAFETY: both have an entry for each row.
    unsafe { CURVE.load(cx.stream())?.widen(launch, order.into(), rows, widened.into()) }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_curve() {
    cuscratch_kernel::internal::assert_compiles(&CURVE);
}
