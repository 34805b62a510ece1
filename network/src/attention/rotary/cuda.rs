use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::internal::Variants;
use cuscratch_kernel::{Launch, Ptr, PtrMut, Source, device_struct, kernels};

use super::{Heads, MOST_PAIRS};
use crate::AnyArray;
use crate::attention::cuda::Rows;
use crate::pieces::Piece;

const THREADS: u32 = 256;

device_struct! {
    #[derive(Clone, Copy, Pod, Zeroable)]
    struct Job {
        parts: [Rows; 3],
        voxels: Ptr<[i32; 3]>,
        result: PtrMut<u8>,
        rates: [f64; MOST_PAIRS],
        rows: u64,
        heads: u32,
        width: u32,
    }
}

kernels! {
    struct Kernels {
        fn turn_pairs(job: Job);
    }
}

static ROTARY: Variants<Piece, Kernels> = Variants::new("rotary", |piece| {
    piece.source(Source::new()).code("rotary.cu", include_str!("rotary.cu"))
});

pub(super) fn turn(
    cx: &AnyContext,
    heads: &Heads<'_>,
    voxels: &AnyArray<[i32; 3]>,
    rates: &[f64],
    result: &mut AnyArray<u8>,
) -> Result<()> {
    let piece = Piece::of(heads.value, heads.width, heads.parts().map(|part| **part.array));
    let mut job = Job {
        parts: heads.parts().map(Rows::from),
        voxels: voxels.into(),
        result: result.into(),
        rates: [0.0; MOST_PAIRS],
        rows: heads.rows as u64,
        heads: heads.heads as u32,
        width: heads.width as u32,
    };
    job.rates[..rates.len()].copy_from_slice(rates);
    let launch =
        Launch::over(cx.stream(), heads.rows * heads.width.div_ceil(piece.len.max(2)), THREADS);
    // SAFETY: the heads are fenced, and there is a voxel and a row of the result for each of their rows.
    unsafe { ROTARY.get(piece).load(cx.stream())?.turn_pairs(launch, job) }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_rotary() {
    ROTARY.assert_compile(Piece::some());
}
