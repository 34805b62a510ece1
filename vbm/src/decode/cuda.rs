use std::array;

use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::{Launch, Program, PtrMut, device_struct, kernels};

use super::Field;
use crate::{AnyArray, Binding, BlockView};

const THREADS: u32 = 128;
/// A thread decodes one row, and steps from there to this many in all.
const ROWS_PER_THREAD: u32 = 16;

device_struct! {
    #[derive(Clone, Copy, Pod, Zeroable)]
    struct Steps {
        offsets: [[i32; 3]; 26],
        count: u32,
    }
}

kernels! {
    struct Kernels {
        fn leaf_offsets(view: BlockView, decoded: PtrMut<u32>);
        fn coordinates(view: BlockView, decoded: PtrMut<u32>);
        fn neighbor_rows(view: BlockView, steps: Steps, rows: PtrMut<i64>);
    }
}

static DECODE: Program<Kernels> = Program::new("vbm_decode", || {
    crate::source()
        .constant("THREADS", THREADS)
        .constant("ROWS_PER_THREAD", ROWS_PER_THREAD)
        .code("decode.cu", include_str!("decode.cu"))
});

pub(super) fn decode(
    cx: &AnyContext,
    binding: &Binding<'_>,
    field: Field<'_>,
) -> Result<AnyArray<u8>> {
    let (stream, view, rows) = (cx.stream(), binding.view(), binding.blocks.rows().len());
    let kernels = DECODE.load(stream)?;
    let by_runs = Launch::over(stream, rows.div_ceil(ROWS_PER_THREAD as usize), THREADS);
    // SAFETY: the view is bound, and each kernel writes its field for every row.
    unsafe {
        let decoded =
            binding.grids.blank_rows(cx.output(), rows * field.row_bytes(), field.spare())?;
        let address = decoded.device_ptr();
        match field {
            Field::LeafOffset => kernels.leaf_offsets(by_runs, view, PtrMut::at(address))?,
            Field::Coordinates => kernels.coordinates(by_runs, view, PtrMut::at(address))?,
            Field::Neighbors(steps) => {
                let offsets = array::from_fn(|i| steps.get(i).copied().unwrap_or_default());
                let steps = Steps { offsets, count: steps.len() as u32 };
                kernels.neighbor_rows(
                    Launch::over(stream, rows, THREADS),
                    view,
                    steps,
                    PtrMut::at(address),
                )?;
            }
        }
        Ok(decoded)
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_decode() {
    cuscratch_kernel::internal::assert_compiles(&DECODE);
}
