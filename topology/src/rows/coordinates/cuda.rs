use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::{Launch, Program, PtrMut, kernels};

use crate::tree::{self, Directory};
use crate::{AnyArray, Coord, Grids};

const LEAVES_PER_BLOCK: u32 = 8;

kernels! {
    struct Kernels {
        fn coordinates(batch: Directory, leaves: u64, voxels: PtrMut<Coord>);
    }
}

static COORDINATES: Program<Kernels> = Program::new("coordinates", || {
    tree::source()
        .constant("LEAVES_PER_BLOCK", LEAVES_PER_BLOCK)
        .code("coordinates.cu", include_str!("coordinates.cu"))
});

pub(super) fn coordinates(cx: &AnyContext, grids: &Grids) -> Result<AnyArray<Coord>> {
    let (kernels, leaves) = (COORDINATES.load(cx.stream())?, grids.leaf_count());
    let launch = Launch::over(cx.stream(), 32 * leaves, 32 * LEAVES_PER_BLOCK);
    // SAFETY: the grids are fenced, and their leaves write every row.
    unsafe {
        let mut voxels = cx.output().uninit(grids.voxel_count())?;
        kernels.coordinates(
            launch,
            grids.directory(0..grids.len()),
            leaves as u64,
            (&mut voxels).into(),
        )?;
        Ok(voxels)
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_coordinates() {
    cuscratch_kernel::internal::assert_compiles(&COORDINATES);
}
