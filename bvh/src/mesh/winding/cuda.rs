use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::internal::Variants;
use cuscratch_kernel::{PtrMut, kernels};

use super::Use;
use crate::AnyArray;
use crate::mesh::probes::cuda::{self as probes, Probing, Schedule};
use crate::mesh::tree::MeshTree;

kernels! {
    struct Kernels {
        fn wind(probing: Probing, is_for_signs: u32, radii: f32, values: PtrMut<f32>);
    }
}

static WIND: Variants<usize, Kernels> = Variants::new("winding", |dimensions| {
    probes::source(dimensions).code("wind.cu", include_str!("wind.cu"))
});

pub(super) fn apply(
    cx: &AnyContext,
    tree: &MeshTree,
    schedule: &Schedule<'_>,
    how: Use,
    values: &mut AnyArray<f32>,
) -> Result<()> {
    let kernels = WIND.get(tree.dimensions).load(cx.stream())?;
    let (mesh, _offsets) = tree.upload(cx)?;
    // SAFETY: the tree and the queries are fenced, and each query has a value.
    unsafe {
        kernels.wind(
            schedule.launch,
            schedule.probing.with_mesh(mesh),
            (how == Use::Sign).into(),
            how.radii(),
            values.into(),
        )
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_winding() {
    WIND.assert_compile([2, 3]);
}
