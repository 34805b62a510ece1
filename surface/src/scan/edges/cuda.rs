use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::{Launch, Program, Ptr, PtrMut, kernels};

use crate::AnyArray;
use crate::field::{DeviceField, Field};
use crate::scan::voxels::{self, THREADS, by_leaf};

kernels! {
    pub(in crate::scan) struct Kernels {
        fn drop_reversed(field: DeviceField, facings: Ptr<[i8; 3]>, is_kept: PtrMut<u8>);
        fn find_doubtful(field: DeviceField, is_far: PtrMut<u8>);
        fn find_open(rows: Ptr<i64>, patches: Ptr<i64>, len: u64, is_kept: Ptr<u8>, is_open: PtrMut<u8>);
        fn drop_open(rows: Ptr<i64>, patches: Ptr<i64>, len: u64, is_open: Ptr<u8>, is_kept: PtrMut<u8>);
    }
}

pub(in crate::scan) static EDGES: Program<Kernels> =
    Program::new("scan_edges", || voxels::source().code("edges.cu", include_str!("edges.cu")));

pub(super) fn drop_reversed(
    cx: &AnyContext,
    field: &Field<'_>,
    facings: &AnyArray<[i8; 3]>,
    is_kept: &mut AnyArray<u8>,
) -> Result<()> {
    let (kernels, launch) = (EDGES.load(cx.stream())?, by_leaf(cx.stream(), field));
    // SAFETY: each voxel has a facing and a flag.
    unsafe { kernels.drop_reversed(launch, field.on_device(), facings.into(), is_kept.into()) }
}

pub(super) fn find_doubtful(
    cx: &AnyContext,
    field: &Field<'_>,
    is_far: &mut AnyArray<u8>,
) -> Result<()> {
    // SAFETY: each voxel has a flag.
    unsafe {
        EDGES.load(cx.stream())?.find_doubtful(
            by_leaf(cx.stream(), field),
            field.on_device(),
            is_far.into(),
        )
    }
}

pub(super) fn drop_open(
    cx: &AnyContext,
    rows: &AnyArray<i64>,
    patches: &AnyArray<i64>,
    is_open: &mut AnyArray<u8>,
    is_kept: &mut AnyArray<u8>,
) -> Result<()> {
    let (kernels, launch) =
        (EDGES.load(cx.stream())?, Launch::over(cx.stream(), rows.len(), THREADS));
    let ([is_open, is_kept], len) = ([is_open, is_kept].map(PtrMut::from), rows.len() as u64);
    // SAFETY: each doubtful voxel has a row and a patch, and each of those a flag.
    unsafe {
        kernels.find_open(launch, rows.into(), patches.into(), len, is_kept.into(), is_open)?;
        kernels.drop_open(launch, rows.into(), patches.into(), len, is_open.into(), is_kept)
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_scan_edges() {
    cuscratch_kernel::internal::assert_compiles(&EDGES);
}
