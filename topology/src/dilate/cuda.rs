use cuscratch_kernel::Program;

use crate::engine::cuda::{Kernels, source};

pub(super) static DILATE_FACE: Program<Kernels> = Program::in_parts("dilate_face", || {
    source("dilate.cu", include_str!("dilate.cu")).constant("STEPS", 1u32)
});

pub(super) static DILATE_EDGE: Program<Kernels> = Program::in_parts("dilate_edge", || {
    source("dilate.cu", include_str!("dilate.cu")).constant("STEPS", 2u32)
});

pub(super) static DILATE_VERTEX: Program<Kernels> = Program::in_parts("dilate_vertex", || {
    source("dilate.cu", include_str!("dilate.cu")).constant("STEPS", 3u32)
});

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_dilate() {
    [&DILATE_FACE, &DILATE_EDGE, &DILATE_VERTEX]
        .into_iter()
        .for_each(cuscratch_kernel::internal::assert_compiles);
}
