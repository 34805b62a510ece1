use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::internal::{Alarm, AnyProgram};
use cuscratch_kernel::{Launch, Program, Ptr, PtrMut, device_struct, kernels};
use cuscratch_topology::internal::tree::Mask;

use super::{BESIDE, INWARD, NEAR, ON_FACE, PROBE, Search};
use crate::faces::{self, DeviceFaces};
use crate::field::{DeviceField, upload_table};
use crate::sides::{self, DeviceSides};
use crate::sign::THRESHOLD;
use crate::{AnyArray, blank};

const THREADS: u32 = 128;

device_struct! {
    /// A [`Search`].
    #[derive(Clone, Copy, Pod, Zeroable)]
    struct Flaws {
        distances: DeviceField,
        sides: DeviceSides,
        sizes: Ptr<f32>,
        /// May be null.
        mended: PtrMut<f32>,
        flaws: PtrMut<Mask>,
        /// The voxels whose nearest face may be buried, or null.
        doubts: PtrMut<Mask>,
        /// The leaves that have such voxels, and their number.
        doubted: PtrMut<u32>,
        doubted_len: PtrMut<u32>,
        is_raised: PtrMut<u32>,
        alarm: PtrMut<u32>,
    }
}

kernels! {
    struct Kernels {
        fn find_flaws(job: Flaws);
        fn find_buried(job: Flaws, faces: DeviceFaces);
    }
}

static FLAWS: Program<Kernels> = Program::new("flaws", || {
    Alarm::source(sides::source(faces::source()))
        .constant("THREADS", THREADS)
        .constant("BESIDE", BESIDE)
        .constant("NEAR", NEAR)
        .constant("ON_A_FACE", ON_FACE)
        .constant("PROBE", PROBE)
        .constant("INWARD", INWARD)
        .constant("THRESHOLD", THRESHOLD)
        .code("abreast.cuh", include_str!("../faces/abreast.cuh"))
        .code("flaws.cu", include_str!("flaws.cu"))
});

pub(crate) fn program() -> &'static dyn AnyProgram {
    &FLAWS
}

/// Whether there are any.
pub(super) fn find(
    cx: &AnyContext,
    search: Search<'_>,
    sizes: &[f32],
    flaws: &mut AnyArray<Mask>,
) -> Result<bool> {
    let (kernels, checking) = (FLAWS.load(cx.stream())?, cx.with_value_checks(true));
    let mut alarm = Alarm::new(&checking)?;
    // The zeros after the sizes serve as a flag and a counter, which saves a launch.
    let (table, _table) = upload_table(cx, &[sizes, &[0.0; 2]].concat())?;
    let zero = |nth: usize| PtrMut::at(table.offset(sizes.len() + nth).address());
    let mut doubts = search.faces.map(|_| blank(cx.scratch(), flaws.len())).transpose()?;
    let mut doubted = search.faces.map(|_| blank(cx.scratch(), flaws.len())).transpose()?;
    let by_doubt =
        Launch::over(cx.stream(), 512 * flaws.len(), THREADS).at_most_per_multiprocessor(8);
    let faces = search.faces.map(|faces| faces.upload(cx)).transpose()?;
    let job = Flaws {
        distances: search.distances.on_device(),
        sides: search.sides.on_device(),
        sizes: table,
        mended: search.mended.map_or(PtrMut::NULL, Into::into),
        flaws: flaws.into(),
        doubts: doubts.as_mut().map_or(PtrMut::NULL, Into::into),
        doubted: doubted.as_mut().map_or(PtrMut::NULL, Into::into),
        doubted_len: zero(0),
        is_raised: zero(1),
        alarm: alarm.flag(),
    };
    let launch = search.distances.by_leaf(cx.stream(), THREADS);
    // SAFETY: all is on this stream, each leaf has its masks, and each member a size and a mesh.
    unsafe {
        kernels.find_flaws(launch, job)?;
        faces.iter().try_for_each(|&(faces, _)| kernels.find_buried(by_doubt, job, faces))?;
    }
    alarm.is_raised()
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_flaws() {
    cuscratch_kernel::internal::assert_compiles(&FLAWS);
}
