//! Our memory as the arguments of cudarc's launches.

use cudarc::driver::{LaunchArgs, PushKernelArg};

use crate::{Buffer, Fenced, ScratchBuffer};

// SAFETY: the argument is the address, and the launch borrows it along with the memory.
unsafe impl<'a, 'b: 'a, T, B: ScratchBuffer> PushKernelArg<&'b Buffer<T, B>> for LaunchArgs<'a> {
    fn arg(&mut self, buffer: &'b Buffer<T, B>) -> &mut Self {
        self.arg(&buffer.address)
    }
}

// SAFETY: as above.
unsafe impl<'a, 'b: 'a, T: bytemuck::Pod, B: ScratchBuffer> PushKernelArg<&'b mut Buffer<T, B>>
    for LaunchArgs<'a>
{
    fn arg(&mut self, buffer: &'b mut Buffer<T, B>) -> &mut Self {
        buffer.set_mark(None);
        self.arg(&buffer.address)
    }
}

// SAFETY: as above.
unsafe impl<'a, 'b: 'a, T> PushKernelArg<&'b Fenced<'_, T>> for LaunchArgs<'a> {
    fn arg(&mut self, view: &'b Fenced<'_, T>) -> &mut Self {
        self.arg(&view.address)
    }
}
