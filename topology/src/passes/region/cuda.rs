use cuscratch_kernel::Program;

use super::Region;
use crate::engine::cuda::{Kernels, source};

pub(super) static KEEP_WITHIN: Program<Kernels> = Program::new("keep_within", || {
    source("keep_within.cu", include_str!("keep_within.cu")).declare::<Region>()
});

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_region() {
    cuscratch_kernel::internal::assert_compiles(&KEEP_WITHIN);
}
