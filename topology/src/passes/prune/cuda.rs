use cuscratch_kernel::Program;

use crate::engine::cuda::{Kernels, source};

pub(super) static KEEP_ROWS: Program<Kernels> =
    Program::new("keep_rows", || source("keep_rows.cu", include_str!("keep_rows.cu")));

pub(super) static KEEP_BITS: Program<Kernels> =
    Program::new("keep_bits", || source("keep_bits.cu", include_str!("keep_bits.cu")));

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_prune() {
    [&KEEP_ROWS, &KEEP_BITS].into_iter().for_each(cuscratch_kernel::internal::assert_compiles);
}
