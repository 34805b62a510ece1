//! The engine's own rule, with which it turns loose leaves into trees.

use cuscratch_kernel::Program;

use super::{Input, Rule, cpu, cuda};
use crate::Coord;
use crate::tree::Mask;

static UNION: Program<cuda::Kernels> =
    Program::new("union", || cuda::source("union.cu", include_str!("union.cu")));

/// Every voxel of every input.
pub(crate) struct Union;

impl Rule for Union {
    fn gather(&self, inputs: &[Input<'_, cpu::Cpu>], member: usize, at: Coord) -> Mask {
        inputs.iter().fold(Mask::default(), |all, input| all | input.mask(member, at))
    }

    fn program(&self) -> &'static Program<cuda::Kernels> {
        &UNION
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_union() {
    cuscratch_kernel::internal::assert_compiles(&UNION);
}
