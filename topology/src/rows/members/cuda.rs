use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::internal::Members;
use cuscratch_kernel::{Launch, Program, PtrMut, kernels};

use super::Starts;
use crate::AnyArray;
use crate::tree::{self, Directory};

const THREADS: u32 = 256;

kernels! {
    struct Kernels {
        fn members_by_offsets(members: Members, rows: u64, listed: PtrMut<i64>);
        fn members_by_directory(batch: Directory, rows: u64, listed: PtrMut<i64>);
    }
}

static MEMBERS: Program<Kernels> = Program::new("members", || {
    Members::source(tree::source()).code("members.cu", include_str!("members.cu"))
});

pub(super) fn list(cx: &AnyContext, starts: Starts<'_>, listed: &mut AnyArray<i64>) -> Result<()> {
    let kernels = MEMBERS.load(cx.stream())?;
    let (launch, rows) = (Launch::over(cx.stream(), listed.len(), THREADS), listed.len() as u64);
    match starts {
        Starts::OnHost(offsets) => {
            let (members, _table) = Members::upload(cx, offsets.as_slice())?;
            // SAFETY: there is an entry for each row.
            unsafe { kernels.members_by_offsets(launch, members, rows, listed.into()) }
        }
        Starts::InGrids(grids) => {
            let batch = grids.directory(0..grids.len());
            // SAFETY: the grids are fenced, and there is an entry for each row.
            unsafe { kernels.members_by_directory(launch, batch, rows, listed.into()) }
        }
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_members() {
    cuscratch_kernel::internal::assert_compiles(&MEMBERS);
}
