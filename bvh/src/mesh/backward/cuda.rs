use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::internal::{Alarm, Variants};
use cuscratch_kernel::{Ptr, PtrMut, device_struct, kernels};

use super::{Gradients, Touching};
use crate::mesh::probes::Probes;
use crate::mesh::probes::cuda::{self as probes, Probing, Schedule};

device_struct! {
    /// [`Touching`] and [`Gradients`].
    #[derive(Clone, Copy, Pod, Zeroable)]
    struct DeviceBackward {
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
        fn contact_gradients(probing: Probing, backward: DeviceBackward, bad_face: PtrMut<u32>);
    }
}

static BACKWARD: Variants<usize, Kernels> = Variants::new("mesh_backward", |dimensions| {
    probes::source(dimensions).code("backward.cu", include_str!("backward.cu"))
});

pub(super) fn backward(
    cx: &AnyContext,
    probes: &Probes<'_>,
    touching: &Touching<'_>,
    gradients: &mut Gradients,
    alarm: &mut Alarm<'_>,
    bad_face: PtrMut<u32>,
) -> Result<()> {
    cx.permit_atomics("the gradient of a query on a mesh")?;
    let (kernels, schedule) = (
        BACKWARD.get(probes.tree.dimensions).load(cx.stream())?,
        Schedule::as_given(cx, probes, alarm)?,
    );
    let backward = DeviceBackward {
        lengths: (&touching.lengths).into(),
        faces: (&touching.faces).into(),
        barycentric: (&touching.barycentric).into(),
        upstream: (&touching.upstream).into(),
        probes: (&mut gradients.probes).into(),
        directions: (&mut gradients.directions).into(),
        vertices: (&mut gradients.vertices).into(),
    };
    // SAFETY: all is fenced and has a row for each probe or vertex, and the kernel checks each face.
    unsafe { kernels.contact_gradients(schedule.launch, schedule.probing, backward, bad_face) }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_mesh_backward() {
    BACKWARD.assert_compile([2, 3]);
}
