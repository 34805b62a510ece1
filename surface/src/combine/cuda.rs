use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::{Launch, Program, Ptr, PtrMut, device_struct, kernels};
use cuscratch_topology::internal::tree::{Directory, Mask};

use super::{Formula, Job};
use crate::AnyArray;
use crate::field::{self, DeviceField, Field, upload_table};
use crate::sides::{self, DeviceSides, Sides};

const THREADS: u32 = 128;

device_struct! {
    /// A [`Job`].
    #[derive(Clone, Copy, Pod, Zeroable)]
    struct Combination {
        voxels: Directory,
        leaves: u64,
        fields: [DeviceField; 2],
        sides: [DeviceSides; 2],
        limits: Ptr<f32>,
        signs: [f32; 3],
        /// [`Formula::First`], which has no sides.
        is_overlay: u32,
    }
}

kernels! {
    struct Kernels {
        fn combine_bands(job: Combination, values: PtrMut<f32>, keep: PtrMut<Mask>);
    }
}

static COMBINE: Program<Kernels> = Program::new("combine", || {
    sides::source(field::plain_source()).code("combine.cu", include_str!("combine.cu"))
});

pub(super) fn evaluate(
    cx: &AnyContext,
    job: &Job<'_>,
    values: &mut AnyArray<f32>,
    keep: &mut AnyArray<Mask>,
) -> Result<()> {
    let (limits, _table) = upload_table(cx, &job.limits)?;
    let overlay = Combination {
        voxels: job.voxels.directory(0..job.voxels.len()),
        leaves: keep.len() as u64,
        fields: job.fields.map(Field::on_device),
        limits,
        is_overlay: 1,
        ..Zeroable::zeroed()
    };
    let combination = match job.formula {
        Formula::Least { signs, sides } => {
            Combination { signs, sides: sides.map(Sides::on_device), is_overlay: 0, ..overlay }
        }
        Formula::First => overlay,
    };
    let launch = Launch::over(cx.stream(), 32 * keep.len(), THREADS);
    // SAFETY: all three batches are ordered on the stream and have as many members, and each leaf writes its rows.
    unsafe {
        COMBINE.load(cx.stream())?.combine_bands(launch, combination, values.into(), keep.into())
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_combine() {
    cuscratch_kernel::internal::assert_compiles(&COMBINE);
}
