use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::internal::{Alarm, Members};
use cuscratch_kernel::{Launch, Program, Ptr, PtrMut, device_struct, kernels};

use super::{HALVINGS, Rays};
use crate::AnyArray;
use crate::field::{self, DeviceField, Field, Placement};

const THREADS: u32 = 64;

device_struct! {
    /// [`Rays`].
    #[derive(Clone, Copy, Pod, Zeroable)]
    struct Casting {
        origins: Ptr<u8>,
        directions: Ptr<u8>,
        is_double: u64,
        members: Members,
        placements: Ptr<Placement>,
        range: [f32; 2],
    }
}

kernels! {
    struct Kernels {
        fn first_zeros(field: DeviceField, rays: Casting, t: PtrMut<f32>, normals: PtrMut<[f32; 3]>, alarm: PtrMut<u32>);
    }
}

static RAYS: Program<Kernels> = Program::new("band_rays", || {
    Members::source(Alarm::source(field::plain_source()))
        .constant("THREADS", THREADS)
        .constant("HALVINGS", HALVINGS)
        .code("sides.cuh", include_str!("../sides.cuh"))
        .code("rays.cu", include_str!("rays.cu"))
});

pub(super) fn cast(
    cx: &AnyContext,
    field: &Field<'_>,
    rays: &Rays<'_>,
    t: &mut AnyArray<f32>,
    normals: &mut AnyArray<[f32; 3]>,
    alarm: &mut Alarm<'_>,
) -> Result<()> {
    let ((members, _offsets), (placements, _placements)) = (
        Members::upload(cx, rays.offsets.as_slice())?,
        Placement::upload(cx, field.grids.transforms())?,
    );
    let rays = Casting {
        origins: (&rays.origins).into(),
        directions: (&rays.directions).into(),
        is_double: rays.is_double.into(),
        members,
        placements,
        range: [rays.options.t_min, rays.options.t_max],
    };
    let launch = Launch::over(cx.stream(), t.len(), THREADS);
    // SAFETY: all is fenced, each member has a grid, and each ray has a row of the results.
    unsafe {
        RAYS.load(cx.stream())?.first_zeros(
            launch,
            field.on_device(),
            rays,
            t.into(),
            normals.into(),
            alarm.flag(),
        )
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_band_rays() {
    cuscratch_kernel::internal::assert_compiles(&RAYS);
}
