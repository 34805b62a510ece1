use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::{AnyContext, Error, Result, View};
use cuscratch_kernel::internal::Variants;
use cuscratch_kernel::{Launch, Ptr, PtrMut, device_struct, kernels};
use cuscratch_topology::internal::tree::{self, Directory};

use super::{Direction, Shape};
use crate::AnyArray;

const THREADS: u32 = 256;
/// A thread's channels of a row fill a sector of memory.
const RUN_BYTES: usize = 32;

device_struct! {
    #[derive(Clone, Copy, Pod, Zeroable)]
    struct Job {
        batch: Directory,
        voxels: Ptr<[i32; 3]>,
        rows: u64,
        channels: u64,
        sides: [u64; 3],
        min: [i32; 3],
        is_to_dense: u32,
    }
}

kernels! {
    struct Kernels {
        fn copy_cells(job: Job, values: Ptr<u8>, result: PtrMut<u8>);
    }
}

/// By the bytes of an element.
static DENSE: Variants<usize, Kernels> = Variants::new("dense_tensor", |bytes| {
    let base = tree::source().constant("RUN", (RUN_BYTES / bytes) as u32);
    let typed = match bytes {
        1 => base.alias::<u8>("Element"),
        2 => base.alias::<u16>("Element"),
        4 => base.alias::<u32>("Element"),
        _ => base.alias::<u64>("Element"),
    };
    typed.code("dense.cu", include_str!("dense.cu"))
});

pub(super) fn copy(
    cx: &AnyContext,
    shape: Shape<'_>,
    direction: Direction,
    voxels: &AnyArray<[i32; 3]>,
    values: View<'_, u8>,
    result: &mut AnyArray<u8>,
) -> Result<()> {
    if !values.device_ptr().is_multiple_of(shape.element_bytes as u64) {
        return Err(Error::invalid("features", "its elements are not aligned to their size"));
    }
    let job = Job {
        batch: shape.grids.directory(0..shape.grids.len()),
        voxels: voxels.into(),
        rows: voxels.len() as u64,
        channels: shape.channels as u64,
        sides: shape.sides.map(|side| side as u64),
        min: shape.min,
        is_to_dense: (direction == Direction::ToDense).into(),
    };
    let runs = voxels.len() * shape.channels.div_ceil(RUN_BYTES / shape.element_bytes);
    let (kernels, launch) = (
        DENSE.get(shape.element_bytes).load(cx.stream())?,
        Launch::over(cx.stream(), runs, THREADS),
    );
    // SAFETY: both arrays have the job's shapes, and it touches only cells within the box.
    unsafe { kernels.copy_cells(launch, job, Ptr::at(values.device_ptr()), result.into()) }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_dense() {
    DENSE.assert_compile([1, 2, 4, 8]);
}
