use cuscratch_alloc::{AnyContext, Offsets, Result};
use cuscratch_kernel::internal::Members;
use cuscratch_kernel::{Launch, Program, PtrMut, Source, kernels};

use crate::AnyArray;

const THREADS: u32 = 256;

kernels! {
    struct Kernels {
        fn list_members(members: Members, rows: u64, listed: PtrMut<i64>);
    }
}

static MEMBERS: Program<Kernels> = Program::new("members", || {
    Members::source(Source::new()).code("members.cu", include_str!("members.cu"))
});

pub(super) fn list(cx: &AnyContext, offsets: &Offsets, listed: &mut AnyArray<i64>) -> Result<()> {
    let ((members, _table), rows) = (Members::upload(cx, offsets.as_slice())?, offsets.total());
    let launch = Launch::over(cx.stream(), rows, THREADS);
    // SAFETY: there is an entry for each row.
    unsafe { MEMBERS.load(cx.stream())?.list_members(launch, members, rows as u64, listed.into()) }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_members() {
    cuscratch_kernel::internal::assert_compiles(&MEMBERS);
}
