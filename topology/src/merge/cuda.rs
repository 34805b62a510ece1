use cuscratch_kernel::Program;

use crate::engine::cuda::{Kernels, source};

pub(super) static UNION: Program<Kernels> =
    Program::in_parts("union", || source("union.cu", include_str!("union.cu")));

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_merge() {
    cuscratch_kernel::internal::assert_compiles(&UNION);
}
