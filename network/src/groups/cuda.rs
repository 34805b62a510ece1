use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::{Launch, Program, Ptr, PtrMut, Source, kernels};
use cuscratch_topology::internal::{MemberStarts, Sorted, Windows};

use super::{Cutting, Runs, Span};

const THREADS: u32 = 256;

kernels! {
    struct Kernels {
        fn cut_runs(
            starts: MemberStarts,
            rows: u32,
            cutting: Cutting,
            sorted: Ptr<u32>,
            voxels: Ptr<[i32; 3]>,
            order: PtrMut<i32>,
            keys: PtrMut<Span>,
            queries: PtrMut<Span>,
        );
    }
}

static CUT: Program<Kernels> = Program::new("cut_runs", || {
    Windows::source(MemberStarts::source(Source::new()))
        .alias::<Span>("Span")
        .code("cut.cu", include_str!("cut.cu"))
});

pub(super) fn cut(
    cx: &AnyContext,
    sorted: Option<&Sorted>,
    cutting: Cutting,
    runs: &mut Runs,
) -> Result<()> {
    let (starts, _table) = runs.grids.offsets().on_gpu(cx)?;
    // SAFETY: the grids are fenced, each array has an entry for each row, and windows come sorted.
    unsafe {
        CUT.load(cx.stream())?.cut_runs(
            Launch::over(cx.stream(), runs.rows(), THREADS),
            starts,
            runs.rows() as u32,
            cutting,
            sorted.map_or(Ptr::NULL, |sorted| (&sorted.order).into()),
            sorted.map_or(Ptr::NULL, |sorted| (&sorted.voxels).into()),
            (&mut runs.order).into(),
            (&mut runs.keys).into(),
            (&mut runs.queries).into(),
        )
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_cut() {
    cuscratch_kernel::internal::assert_compiles(&CUT);
}
