use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::internal::{Alarm, Variants};
use cuscratch_kernel::{Launch, PtrMut, kernels};

use super::{DeviceFields, DeviceJob};
use crate::fps::{Fields, Job, SMALL_MEMBER};

/// Threads, and points for each.
const SHAPES: [(u32, u32); 3] = [(128, 8), (128, 16), (256, 16)];
const _: () = assert!(capacity(2) == SMALL_MEMBER);

const fn capacity(shape: usize) -> usize {
    (SHAPES[shape].0 * SHAPES[shape].1) as usize
}

kernels! {
    struct Kernels {
        fn sample_small(job: DeviceJob, fields: DeviceFields, alarm: PtrMut<u32>);
    }
}

static SMALL: Variants<usize, Kernels> = Variants::new("fps_small", |shape| {
    let (threads, slots) = SHAPES[shape];
    super::source()
        .constant("WARPS", threads / 32)
        .constant("SLOTS", slots)
        .code("pool.cuh", include_str!("pool.cuh"))
        .code("small.cu", include_str!("small.cu"))
});

/// Writes all fields of the small members, and leaves the others alone.
pub(in crate::fps) fn sample_small(
    cx: &AnyContext,
    job: &Job<'_>,
    fields: &mut Fields,
) -> Result<()> {
    let Some(largest) = job.sizes().filter(|len| (1..=SMALL_MEMBER).contains(len)).max() else {
        return Ok(());
    };
    let shape = (0..SHAPES.len()).take_while(|&shape| capacity(shape) < largest).count();
    let launch = Launch::new(cx.stream(), job.anchors.members(), SHAPES[shape].0)
        .with_shared_bytes(capacity(shape) * size_of::<[f32; 3]>());
    let (kernels, (device, _offsets)) = (SMALL.get(shape).load(cx.stream())?, job.upload(cx)?);
    let mut alarm = Alarm::new(cx)?;
    // SAFETY: the points are fenced, the counts and the start are checked, and the fields fit them.
    unsafe { kernels.sample_small(launch, device, fields.on_device(), alarm.flag())? };
    alarm.wait(|| {
        job.points.find_non_finite()?;
        job.find_out_of_scale(fields, |len| len <= SMALL_MEMBER)
    })
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_small() {
    SMALL.assert_compile(0..SHAPES.len());
}
