use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::{Launch, Program, Ptr, PtrMut, kernels};
use cuscratch_topology::Grids;
use cuscratch_topology::internal::tree::Directory;

use super::{BY_SHEET, LARGEST};
use crate::AnyArray;
use crate::field::{DeviceField, Field};
use crate::scan::voxels::{self, THREADS, by_leaf};

kernels! {
    pub(in crate::scan) struct Kernels {
        fn mark_specks(field: DeviceField, cells: Directory, traits: Ptr<u8>, marks: PtrMut<u8>);
        fn turn_marked(marks: Ptr<u8>, len: u64, distances: PtrMut<f32>);
    }
}

pub(in crate::scan) static SPECKS: Program<Kernels> = Program::new("scan_specks", || {
    voxels::source()
        .constant("BY_SHEET", u32::from(BY_SHEET))
        .constant("LARGEST", LARGEST as u32)
        .code("specks.cu", include_str!("specks.cu"))
});

pub(super) fn clear(
    cx: &AnyContext,
    grids: &Grids,
    (cells, traits): (&Grids, &AnyArray<u8>),
    marks: &mut AnyArray<u8>,
    distances: &mut AnyArray<f32>,
) -> Result<()> {
    let (kernels, len, changed) =
        (SPECKS.load(cx.stream())?, marks.len(), PtrMut::from(&mut *distances));
    let field = Field::new("distances", grids, distances.view(), cx.stream())?;
    // SAFETY: each cell has its traits, and each voxel a mark and a distance. The second kernel does not read the field.
    unsafe {
        kernels.mark_specks(
            by_leaf(cx.stream(), &field),
            field.on_device(),
            cells.directory(0..cells.len()),
            traits.into(),
            marks.into(),
        )?;
        kernels.turn_marked(
            Launch::over(cx.stream(), len, THREADS),
            (&*marks).into(),
            len as u64,
            changed,
        )
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_scan_specks() {
    cuscratch_kernel::internal::assert_compiles(&SPECKS);
}
