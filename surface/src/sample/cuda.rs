use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::internal::{Alarm, Members};
use cuscratch_kernel::{DType, Launch, Program, Ptr, PtrMut, device_struct, kernels};

use super::Job;
use crate::AnyArray;
use crate::field::{self, DeviceField, Placement, upload_table};
use crate::sides::{self, DeviceSides};

device_struct! {
    /// A [`Job`].
    #[derive(Clone, Copy, Pod, Zeroable)]
    struct Sampling {
        field: DeviceField,
        sides: DeviceSides,
        placements: Ptr<Placement>,
        reaches: Ptr<f32>,
        members: Members,
        points: Ptr<u8>,
        is_double: u64,
        alarm: PtrMut<u32>,
    }
}

kernels! {
    struct Kernels {
        fn sample_band(job: Sampling, distances: PtrMut<f32>, gradients: PtrMut<[f32; 3]>);
    }
}

static SAMPLE: Program<Kernels> = Program::new("sample_band", || {
    Alarm::source(Members::source(sides::source(field::plain_source())))
        .code("sample.cu", include_str!("sample.cu"))
});

pub(super) fn sample(
    cx: &AnyContext,
    job: &Job<'_>,
    distances: &mut AnyArray<f32>,
    gradients: &mut AnyArray<[f32; 3]>,
    alarm: &mut Alarm<'_>,
) -> Result<()> {
    let (placements, _placements) = Placement::upload(cx, job.band.field.grids.transforms())?;
    let (reaches, _reaches) = upload_table(cx, &job.reaches)?;
    let (members, _offsets) = Members::upload(cx, job.offsets.as_slice())?;
    let sampling = Sampling {
        field: job.band.field.on_device(),
        sides: job.band.sides().on_device(),
        placements,
        reaches,
        members,
        points: (&job.points).into(),
        is_double: (job.dtype == DType::F64).into(),
        alarm: alarm.flag(),
    };
    let launch = Launch::over(cx.stream(), distances.len(), 128);
    // SAFETY: all is fenced, the points have the band's members, and each has its two results.
    unsafe {
        SAMPLE.load(cx.stream())?.sample_band(launch, sampling, distances.into(), gradients.into())
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_sample_band() {
    cuscratch_kernel::internal::assert_compiles(&SAMPLE);
}
