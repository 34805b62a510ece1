//! The rule by which each voxel makes its neighbours.

mod cpu;
mod cuda;

use cuscratch_kernel::Program;

use crate::engine::cpu::Cpu;
use crate::engine::cuda::Kernels;
use crate::engine::{Input, Reach, Rule};
use crate::tree::Mask;
use crate::{Coord, Neighbors};

pub(crate) struct Dilate(pub(crate) Neighbors);

impl Rule for Dilate {
    fn reach(&self) -> Reach {
        Reach::cube(1)
    }

    fn gather(&self, inputs: &[Input<'_, Cpu>], member: usize, at: Coord) -> Mask {
        cpu::gather(&inputs[0], member, at, self.0)
    }

    fn program(&self) -> &'static Program<Kernels> {
        cuda::DILATE.get(self.0)
    }
}
