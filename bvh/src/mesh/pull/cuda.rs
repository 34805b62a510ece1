use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::internal::{Alarm, Variants};
use cuscratch_kernel::{Ptr, PtrMut, device_struct, kernels};

use super::{Pulls, Touching};
use crate::mesh::probes::Probes;
use crate::mesh::probes::cuda::{self as probes, Probing, Turns};
use crate::mesh::spot;

device_struct! {
    /// [`Touching`] and [`Pulls`].
    #[derive(Clone, Copy, Pod, Zeroable)]
    struct Pulling {
        lengths: Ptr<f32>,
        faces: Ptr<i64>,
        barycentric: Ptr<f32>,
        upstream: Ptr<f32>,
        probes: PtrMut<f32>,
        directions: PtrMut<f32>,
        vertices: PtrMut<f32>,
    }
}

kernels! {
    struct Kernels {
        fn pull_apart(probing: Probing, pulling: Pulling, bad_face: PtrMut<u32>);
    }
}

static PULL: Variants<usize, Kernels> = Variants::new("mesh_pull", |dimensions| {
    spot::source(probes::source(dimensions)).code("pull.cu", include_str!("pull.cu"))
});

pub(super) fn pull(
    cx: &AnyContext,
    probes: &Probes<'_>,
    touching: &Touching<'_>,
    pulls: &mut Pulls,
    alarm: &mut Alarm<'_>,
    bad_face: PtrMut<u32>,
) -> Result<()> {
    cx.permit_atomics("the gradient of a query on a mesh")?;
    let (kernels, turns) =
        (PULL.get(probes.tree.dimensions).load(cx.stream())?, Turns::as_given(cx, probes, alarm)?);
    let pulling = Pulling {
        lengths: (&touching.lengths).into(),
        faces: (&touching.faces).into(),
        barycentric: (&touching.barycentric).into(),
        upstream: (&touching.upstream).into(),
        probes: (&mut pulls.probes).into(),
        directions: (&mut pulls.directions).into(),
        vertices: (&mut pulls.vertices).into(),
    };
    // SAFETY: all is fenced and has a row for each probe or vertex, and the kernel checks each face.
    unsafe { kernels.pull_apart(turns.launch, turns.probing, pulling, bad_face) }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_mesh_pull() {
    PULL.assert_compile([2, 3]);
}
