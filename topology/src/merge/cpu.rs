use crate::Coord;
use crate::engine::Input;
use crate::engine::cpu::Cpu;
use crate::tree::Mask;

pub(super) fn gather(inputs: &[Input<'_, Cpu>], member: usize, at: Coord) -> Mask {
    inputs.iter().fold(Mask::default(), |all, input| all | input.mask(member, at))
}
