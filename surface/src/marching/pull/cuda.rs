use cuscratch_alloc::{AnyContext, Fenced, Result};
use cuscratch_kernel::{Launch, Program, Ptr, PtrMut, kernels};

use super::{Crossing, Crossings};
use crate::AnyArray;
use crate::field::{self, Placement};

kernels! {
    struct Kernels {
        fn pull_values(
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

static PULL: Program<Kernels> = Program::new("marching_pull", || {
    field::plain_source().code("pull.cu", include_str!("pull.cu"))
});

pub(super) fn pull(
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
        PULL.load(cx.stream())?.pull_values(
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
fn nvrtc_compiles_marching_pull() {
    cuscratch_kernel::internal::assert_compiles(&PULL);
}
