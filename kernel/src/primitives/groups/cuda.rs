use cuscratch_alloc::Result;

use crate::{AnyArray, Launch, Program, Ptr, PtrMut, Source, kernels};

const THREADS: u32 = 256;

kernels! {
    struct Kernels {
        fn key_items(named: Ptr<u32>, len: u64, rows: u32, keys: PtrMut<u32>, items: PtrMut<u32>);
        fn find_starts(keys: Ptr<u32>, len: u32, last_row: u64, starts: PtrMut<u32>);
    }
}

static GROUPS: Program<Kernels> =
    Program::new("groups", || Source::new().code("groups.cu", include_str!("groups.cu")));

pub(super) fn key_items(
    named: &AnyArray<u32>,
    rows: u32,
    keys: &mut AnyArray<u32>,
    items: &mut AnyArray<u32>,
) -> Result<()> {
    let (kernels, len) = (GROUPS.load(named.stream())?, named.len());
    let launch = Launch::over(named.stream(), len, THREADS);
    // SAFETY: all three arrays have an element for each item.
    unsafe { kernels.key_items(launch, named.into(), len as u64, rows, keys.into(), items.into()) }
}

pub(super) fn find_starts(keys: &AnyArray<u32>, starts: &mut AnyArray<u32>) -> Result<()> {
    let (kernels, last_row) = (GROUPS.load(keys.stream())?, starts.len() as u64 - 1);
    let launch = Launch::over(keys.stream(), starts.len(), THREADS);
    // SAFETY: the kernel is given the length of each array. The sort takes fewer than 2^30 keys.
    unsafe { kernels.find_starts(launch, keys.into(), keys.len() as u32, last_row, starts.into()) }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_groups() {
    crate::internal::assert_compiles(&GROUPS);
}
