use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::internal::upload_words;
use cuscratch_kernel::{Launch, Program, Ptr, PtrMut, kernels};
use cuscratch_topology::internal::tree::Directory;

use super::{Formula, Job};
use crate::AnyArray;
use crate::field::{self, DeviceField, Field};

const THREADS: u32 = 128;

kernels! {
    struct Kernels {
        fn combine_bands(
            voxels: Directory,
            leaves: u64,
            fields: [DeviceField; 2],
            formula: Formula,
            limits: Ptr<f64>,
            values: PtrMut<f32>,
            keep: PtrMut<u8>,
        );
    }
}

static COMBINE: Program<Kernels> = Program::new("combine", || {
    field::plain_source()
        .code("sides.cuh", include_str!("../sides.cuh"))
        .code("combine.cu", include_str!("combine.cu"))
});

pub(super) fn evaluate(
    cx: &AnyContext,
    job: &Job<'_>,
    values: &mut AnyArray<f32>,
    keep: &mut AnyArray<u8>,
) -> Result<()> {
    let (limits, leaves) = (
        upload_words(cx, job.limits.iter().map(|limit| limit.to_bits()).collect())?,
        job.voxels.leaf_count(),
    );
    // SAFETY: all three batches are ordered on the stream and have as many members, and each leaf writes its rows.
    unsafe {
        COMBINE.load(cx.stream())?.combine_bands(
            Launch::over(cx.stream(), 32 * leaves, THREADS),
            job.voxels.directory(0..job.voxels.len()),
            leaves as u64,
            job.fields.each_ref().map(Field::on_device),
            job.formula,
            Ptr::at(limits.device_ptr()),
            values.into(),
            keep.into(),
        )
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_combine() {
    cuscratch_kernel::internal::assert_compiles(&COMBINE);
}
