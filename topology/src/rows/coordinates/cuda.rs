use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::{Launch, Program, PtrMut, kernels};

use crate::tree::{self, Directory};
use crate::{AnyArray, AnyGrids, Coord};

const LEAVES_PER_BLOCK: u32 = 8;

kernels! {
    struct Kernels {
        fn coordinates(batch: Directory, voxels: PtrMut<Coord>);
    }
}

static COORDINATES: Program<Kernels> = Program::new("coordinates", || {
    tree::source()
        .constant("LEAVES_PER_BLOCK", LEAVES_PER_BLOCK)
        .code("coordinates.cu", include_str!("coordinates.cu"))
});

pub(super) fn coordinates(cx: &AnyContext, grids: &AnyGrids) -> Result<AnyArray<Coord>> {
    let (kernels, leaves) = (COORDINATES.load(cx.stream())?, grids.capacity().leaves);
    let launch = Launch::over(cx.stream(), 32 * leaves, 32 * LEAVES_PER_BLOCK);
    // SAFETY: the grids are fenced, and their leaves write every row.
    unsafe {
        let mut voxels = grids.blank_rows(cx.output(), grids.rows(), 0)?;
        kernels.coordinates(launch, grids.directory(0..grids.len()), (&mut voxels).into())?;
        Ok(voxels)
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_coordinates() {
    cuscratch_kernel::internal::assert_compiles(&COORDINATES);
}
