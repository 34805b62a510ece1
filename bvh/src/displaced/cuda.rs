use cuscratch_alloc::{AnyContext, Result, View};
use cuscratch_kernel::{Launch, Program, Ptr, PtrMut, Source, kernels};

use super::HIT;
use crate::AnyArray;

const THREADS: u32 = 128;

kernels! {
    struct Kernels {
        fn inverse_distance_weights(
            squared_distances: Ptr<f32>,
            queries: u64,
            k: u32,
            weights: PtrMut<f32>,
        );
    }
}

static WEIGHTS: Program<Kernels> = Program::new("displaced", || {
    Source::new().constant("HIT", HIT as f32).code("weights.cu", include_str!("weights.cu"))
});

pub(super) fn weights(
    cx: &AnyContext,
    squared_distances: View<'_, f32>,
    k: usize,
    weights: &mut AnyArray<f32>,
) -> Result<()> {
    let (queries, distances) = (weights.len() / k, Ptr::at(squared_distances.device_ptr()));
    let launch = Launch::over(cx.stream(), queries, THREADS);
    // SAFETY: the distances are fenced, and there are k for each query, as there are weights.
    unsafe {
        WEIGHTS.load(cx.stream())?.inverse_distance_weights(
            launch,
            distances,
            queries as u64,
            k as u32,
            weights.into(),
        )
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_displaced() {
    cuscratch_kernel::internal::assert_compiles(&WEIGHTS);
}
