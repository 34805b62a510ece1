use cuscratch_alloc::{AnyContext, Fenced, Result};
use cuscratch_kernel::{Launch, Program, Ptr, PtrMut, kernels};

use super::{Crossing, Crossings};
use crate::AnyArray;
use crate::field::{self, Placement};

kernels! {
    struct Kernels {
        fn value_gradients(
            edges: Ptr<Crossing>,
            len: u64,
            placements: Ptr<Placement>,
            values: Ptr<f32>,
            level: f32,
            upstream: Ptr<[f32; 3]>,
            sums: PtrMut<f32>,
        );
    }
}

static BACKWARD: Program<Kernels> = Program::new("marching_backward", || {
    field::plain_source().code("backward.cu", include_str!("backward.cu"))
});

pub(super) fn backward(
    cx: &AnyContext,
    Crossings { edges, transforms, level, .. }: &Crossings,
    values: &Fenced<'_, f32>,
    upstream: &Fenced<'_, [f32; 3]>,
    sums: &mut AnyArray<f32>,
) -> Result<()> {
    cx.permit_atomics("the gradient of marching cubes")?;
    let ((placements, _table), launch) =
        (Placement::upload(cx, transforms)?, Launch::over(cx.stream(), edges.len(), 256));
    // SAFETY: all is fenced, and the edges name rows and members of the grids that the values are for.
    unsafe {
        BACKWARD.load(cx.stream())?.value_gradients(
            launch,
            edges.into(),
            edges.len() as u64,
            placements,
            values.into(),
            *level,
            upstream.into(),
            sums.into(),
        )
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_marching_backward() {
    cuscratch_kernel::internal::assert_compiles(&BACKWARD);
}
