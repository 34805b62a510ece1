use cuscratch_alloc::{AnyContext, Fenced, Result};
use cuscratch_kernel::{Launch, Program, Ptr, PtrMut, kernels};

use super::Weights;
use crate::{AnyArray, Binding, BlockView};

const WARPS_PER_BLOCK: u32 = 4;
/// A warp gets about this many leaves' worth of rows, if there are enough to go round.
const LEAVES_PER_WARP: usize = 8;
const ENOUGH_WARPS: usize = 1 << 14;

kernels! {
    struct Kernels {
        fn stencil(
            view: BlockView,
            rows_per_warp: u32,
            values: Ptr<f32>,
            weights: Weights,
            background: f32,
            sums: PtrMut<f32>,
        );
    }
}

static STENCIL: Program<Kernels> = Program::new("vbm_stencil", || {
    crate::source()
        .constant("WARPS_PER_BLOCK", WARPS_PER_BLOCK)
        .code("stencil.cu", include_str!("stencil.cu"))
});

pub(super) fn stencil(
    cx: &AnyContext,
    binding: &Binding<'_>,
    values: &Fenced<'_, f32>,
    weights: &Weights,
    background: f32,
) -> Result<AnyArray<f32>> {
    let (stream, grids, rows) = (cx.stream(), binding.grids, binding.blocks.rows().len());
    let rows_per_leaf = (grids.rows() / grids.capacity().leaves.max(1)).max(1);
    let rows_per_warp = (rows / ENOUGH_WARPS).clamp(rows_per_leaf, LEAVES_PER_WARP * rows_per_leaf);
    let launch = Launch::over(stream, 32 * rows.div_ceil(rows_per_warp), 32 * WARPS_PER_BLOCK);
    let kernels = STENCIL.load(stream)?;
    // SAFETY: the view is bound, there is a value for every voxel, and every row gets its sum.
    unsafe {
        let mut sums = grids.blank_rows(cx.output(), rows, 0)?;
        kernels.stencil(
            launch,
            binding.view(),
            rows_per_warp as u32,
            values.into(),
            *weights,
            background,
            (&mut sums).into(),
        )?;
        Ok(sums)
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_stencil() {
    cuscratch_kernel::internal::assert_compiles(&STENCIL);
}
