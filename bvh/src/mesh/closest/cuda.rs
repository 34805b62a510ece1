use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::internal::Variants;
use cuscratch_kernel::{PtrMut, kernels};

use super::Found;
use crate::mesh::probes::cuda::{self as probes, Probing, Schedule};
use crate::mesh::tree::MeshTree;

kernels! {
    struct Kernels {
        fn find_closest(
            probing: Probing,
            distances: PtrMut<f32>,
            faces: PtrMut<i64>,
            barycentric: PtrMut<f32>,
            points: PtrMut<f32>,
        );
    }
}

static CLOSEST: Variants<usize, Kernels> = Variants::new("closest", |dimensions| {
    probes::source(dimensions).code("closest.cu", include_str!("closest.cu"))
});

pub(super) fn find(
    cx: &AnyContext,
    tree: &MeshTree,
    schedule: &Schedule<'_>,
    found: &mut Found,
) -> Result<()> {
    let (kernels, Found { distances, faces, barycentric, points }) =
        (CLOSEST.get(tree.dimensions).load(cx.stream())?, found);
    // SAFETY: the tree and the queries are fenced, and each array has a row for each query.
    unsafe {
        kernels.find_closest(
            schedule.launch,
            schedule.probing,
            distances.into(),
            faces.into(),
            barycentric.into(),
            points.into(),
        )
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_closest() {
    CLOSEST.assert_compile([2, 3]);
}
