use cuscratch_kernel::Program;

use crate::engine::cuda::{Kernels, source};

pub(super) static WINDOW: Program<Kernels> =
    Program::new("window", || source("window.cu", include_str!("window.cu")));

pub(super) static DOUBLE: Program<Kernels> =
    Program::new("double", || source("double.cu", include_str!("double.cu")));

pub(super) static HALVE: Program<Kernels> =
    Program::new("halve", || source("halve.cu", include_str!("halve.cu")));

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_window() {
    [&WINDOW, &DOUBLE, &HALVE].into_iter().for_each(cuscratch_kernel::internal::assert_compiles);
}
