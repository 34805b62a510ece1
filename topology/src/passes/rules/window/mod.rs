//! The rule by which each voxel makes a box of voxels.

mod cpu;
mod cuda;

use cuscratch_kernel::Program;

use crate::Coord;
use crate::engine::cpu::Cpu;
use crate::engine::cuda::Kernels;
use crate::engine::{Input, Reach, Rule};
use crate::tree::Mask;

/// Everything that an input voxel reaches.
pub(crate) struct Window(pub(crate) Reach);

impl Rule for Window {
    fn reach(&self) -> Reach {
        self.0
    }

    fn gather(&self, inputs: &[Input<'_, Cpu>], member: usize, at: Coord) -> Mask {
        cpu::gather(&inputs[0], member, at, self.0)
    }

    fn program(&self) -> &'static Program<Kernels> {
        cuda::WINDOW.get(cuda::Kind::of(self.0))
    }
}
