use cuscratch_kernel::Program;

use crate::engine::cuda::{Kernels, source};

pub(super) static DENSE: Program<Kernels> =
    Program::new("dense", || source("dense.cu", include_str!("dense.cu")));

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_dense() {
    cuscratch_kernel::internal::assert_compiles(&DENSE);
}
