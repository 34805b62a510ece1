//! Another rule, within a box.

use cuscratch_kernel::{Program, Ptr};

use crate::engine::cpu::Cpu;
use crate::engine::cuda::Kernels;
use crate::engine::{Input, Reach, Rule};
use crate::tree::Mask;
use crate::{Coord, IndexBox};

pub(crate) struct Bounded {
    pub(crate) rule: Box<dyn Rule>,
    pub(crate) bounds: IndexBox,
}

impl Rule for Bounded {
    fn reach(&self) -> Reach {
        self.rule.reach()
    }

    fn bounds(&self) -> Option<IndexBox> {
        Some(self.bounds)
    }

    fn gather(&self, inputs: &[Input<'_, Cpu>], member: usize, at: Coord) -> Mask {
        self.rule.gather(inputs, member, at)
    }

    fn program(&self) -> &'static Program<Kernels> {
        self.rule.program()
    }

    fn data(&self) -> Ptr<u8> {
        self.rule.data()
    }
}
