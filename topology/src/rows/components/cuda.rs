use cuscratch_alloc::Result;
use cuscratch_kernel::internal::Forest;
use cuscratch_kernel::{Launch, Program, Ptr, PtrMut, kernels};

use crate::tree::{self, Directory};
use crate::{AnyArray, Grids, Neighbors};

const THREADS: u32 = 128;

kernels! {
    struct Kernels {
        fn join_voxels(batch: Directory, leaves: u64, most_axes: u32, links: PtrMut<u32>);
        fn mark_roots(links: Ptr<u32>, rows: u64, firsts: PtrMut<u64>);
        fn label_rows(links: PtrMut<u32>, rows: u64, firsts: Ptr<u64>, labels: PtrMut<i64>);
    }
}

static COMPONENTS: Program<Kernels> = Program::new("components", || {
    Forest::source(tree::source())
        .constant("THREADS", THREADS)
        .code("components.cu", include_str!("components.cu"))
});

pub(super) fn join(
    grids: &Grids,
    neighbors: Neighbors,
    links: &mut AnyArray<u32>,
    firsts: &mut AnyArray<u64>,
) -> Result<()> {
    let (stream, leaves) = (&links.stream().clone(), grids.leaf_count());
    let (kernels, batch) = (COMPONENTS.load(stream)?, grids.directory(0..grids.len()));
    let by_leaf = Launch::over(stream, 32 * leaves, THREADS);
    let by_row = Launch::over(stream, firsts.len(), THREADS);
    // SAFETY: the grids are fenced, each row has a zeroed link, and `firsts` has one place more.
    unsafe {
        kernels.join_voxels(by_leaf, batch, leaves as u64, neighbors.steps(), links.into())?;
        kernels.mark_roots(by_row, (&*links).into(), links.len() as u64, firsts.into())
    }
}

pub(super) fn label(
    links: &mut AnyArray<u32>,
    firsts: &AnyArray<u64>,
    labels: &mut AnyArray<i64>,
) -> Result<()> {
    let (kernels, rows) = (COMPONENTS.load(firsts.stream())?, links.len());
    let launch = Launch::over(firsts.stream(), rows, THREADS);
    // SAFETY: all three have a place for each row.
    unsafe { kernels.label_rows(launch, links.into(), rows as u64, firsts.into(), labels.into()) }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_components() {
    cuscratch_kernel::internal::assert_compiles(&COMPONENTS);
}
