use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::DType;
use cuscratch_kernel::internal::upload_words;
use cuscratch_kernel::{Launch, Program, Ptr, PtrMut, device_struct, kernels};

use crate::tree::{self, Directory};
use crate::{AnyArray, AnyGrids, Transform};

const LEAVES_PER_BLOCK: u32 = 8;

device_struct! {
    /// A [`Transform`].
    #[derive(Clone, Copy, Pod, Zeroable)]
    struct Placement {
        origin: [f64; 3],
        voxel_size: [f64; 3],
        axes: [[f64; 3]; 3],
    }
}

kernels! {
    struct Kernels {
        fn place_centers(
            batch: Directory,
            placements: Ptr<Placement>,
            is_double: u32,
            centers: PtrMut<u8>,
        );
    }
}

static CENTERS: Program<Kernels> = Program::new("centers", || {
    tree::source()
        .constant("LEAVES_PER_BLOCK", LEAVES_PER_BLOCK)
        .code("centers.cu", include_str!("centers.cu"))
});

pub(super) fn place(
    cx: &AnyContext,
    grids: &AnyGrids,
    dtype: DType,
    centers: &mut AnyArray<u8>,
) -> Result<()> {
    let placement = |of: &Transform| Placement {
        origin: of.origin(),
        voxel_size: of.voxel_size(),
        axes: of.axes(),
    };
    let placements = Vec::from_iter(grids.transforms().iter().map(placement));
    let placements = upload_words(cx, bytemuck::cast_slice(&placements).to_vec())?;
    let (batch, leaves) = (grids.directory(0..grids.len()), grids.capacity().leaves);
    // SAFETY: the grids are fenced, each member has a placement, and their leaves write every row.
    unsafe {
        CENTERS.load(cx.stream())?.place_centers(
            Launch::over(cx.stream(), 32 * leaves, 32 * LEAVES_PER_BLOCK),
            batch,
            Ptr::at(placements.device_ptr()),
            (dtype == DType::F64).into(),
            centers.into(),
        )
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_centers() {
    cuscratch_kernel::internal::assert_compiles(&CENTERS);
}
