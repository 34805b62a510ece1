use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::internal::{AnyProgram, Members};
use cuscratch_kernel::{Launch, Program, PtrMut, kernels};

use super::{OVERHANG, Origin};
use crate::faces::{self, DeviceFaces};
use crate::field::{DeviceField, Field};
use crate::marching::{Cut, Cuts};

const THREADS: u32 = 128;

kernels! {
    struct Kernels {
        fn locate_on_faces(faces: DeviceFaces, is_negated: u32, is_limit: u32, members: Members, cuts: PtrMut<Cut>);
        fn locate_by_gradient(field: DeviceField, members: Members, cuts: PtrMut<Cut>);
    }
}

static LOCATE: Program<Kernels> = Program::new("locate", || {
    Cut::source(faces::source())
        .constant("THREADS", THREADS)
        .constant("OVERHANG", OVERHANG)
        .code("locate.cu", include_str!("locate.cu"))
});

pub(in crate::sharp) fn program() -> &'static dyn AnyProgram {
    &LOCATE
}

pub(super) fn on_faces(cx: &AnyContext, origin: &Origin, cuts: &mut Cuts) -> Result<()> {
    let (kernels, launch) =
        (LOCATE.load(cx.stream())?, Launch::over(cx.stream(), cuts.cuts.len(), THREADS));
    let (faces, _tables) = origin.faces.upload(cx)?;
    let (members, _offsets) = Members::upload(cx, cuts.cut_offsets.as_slice())?;
    let (is_negated, is_limit) = (origin.is_negated.into(), origin.is_limit.into());
    // SAFETY: the faces are fenced, and have as many members as the cuts.
    unsafe {
        kernels.locate_on_faces(
            launch,
            faces,
            is_negated,
            is_limit,
            members,
            (&mut cuts.cuts).into(),
        )
    }
}

pub(super) fn by_gradient(cx: &AnyContext, field: &Field<'_>, cuts: &mut Cuts) -> Result<()> {
    let (kernels, launch) =
        (LOCATE.load(cx.stream())?, Launch::over(cx.stream(), cuts.cuts.len(), THREADS));
    let (members, _offsets) = Members::upload(cx, cuts.cut_offsets.as_slice())?;
    // SAFETY: the field is fenced, and both ends of each cut are active in it.
    unsafe {
        kernels.locate_by_gradient(launch, field.on_device(), members, (&mut cuts.cuts).into())
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_locate() {
    cuscratch_kernel::internal::assert_compiles(&LOCATE);
}
