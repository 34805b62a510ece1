use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::{Launch, Program, PtrMut, Source, kernels};

use super::{AnyOffsets, MemberStarts};
use crate::AnyArray;

const THREADS: u32 = 256;

kernels! {
    struct Kernels {
        fn list_members(starts: MemberStarts, rows: u64, listed: PtrMut<i64>);
    }
}

static MEMBERS: Program<Kernels> = Program::new("members", || {
    MemberStarts::source(Source::new()).code("members.cu", include_str!("members.cu"))
});

pub(super) fn list(
    cx: &AnyContext,
    offsets: AnyOffsets<'_>,
    listed: &mut AnyArray<i64>,
) -> Result<()> {
    let (starts, _table) = offsets.on_gpu(cx)?;
    let (launch, rows) = (Launch::over(cx.stream(), listed.len(), THREADS), listed.len() as u64);
    // SAFETY: the offsets are fenced, and there is an entry for each row.
    unsafe { MEMBERS.load(cx.stream())?.list_members(launch, starts, rows, listed.into()) }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_members() {
    cuscratch_kernel::internal::assert_compiles(&MEMBERS);
}
