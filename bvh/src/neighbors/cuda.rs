use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::internal::{Members, NO_ROW};
use cuscratch_kernel::{Launch, Program, Ptr, PtrMut, kernels};

use super::Neighbors;
use crate::AnyArray;
use crate::DType;
use crate::members::{self, Choice};

const THREADS: u32 = 256;

kernels! {
    struct Kernels {
        fn resolve_rows(
            indices: Ptr<i64>,
            len: u64,
            k: u32,
            heads: u32,
            points: Members,
            queries: Members,
            picked: Choice,
            rows: PtrMut<u32>,
            alarm: PtrMut<u32>,
        );
    }
}

static ROWS: Program<Kernels> = Program::new("rows", || {
    members::source(DType::F32).constant("NO_ROW", NO_ROW).code("rows.cu", include_str!("rows.cu"))
});

pub(super) fn rows(
    cx: &AnyContext,
    neighbors: &Neighbors<'_>,
    rows: &mut AnyArray<u32>,
    alarm: PtrMut<u32>,
) -> Result<()> {
    let (points, _offsets) = Members::upload(cx, neighbors.points.as_slice())?;
    let (queries, _offsets) = Members::upload(cx, neighbors.queries.as_slice())?;
    let (indices, len) = (Ptr::at(neighbors.indices.device_ptr()), rows.len());
    let (launch, k, heads) =
        (Launch::over(cx.stream(), len, THREADS), neighbors.k as u32, neighbors.heads as u32);
    // SAFETY: the indices are fenced, and there are k for each query, as there are rows.
    unsafe {
        ROWS.load(cx.stream())?.resolve_rows(
            launch,
            indices,
            len as u64,
            k,
            heads,
            points,
            queries,
            neighbors.picked.on_device(),
            rows.into(),
            alarm,
        )
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_rows() {
    cuscratch_kernel::internal::assert_compiles(&ROWS);
}
