//! The shape of a launch, and the launch itself.

use std::ffi::c_void;
use std::ptr;

use cudarc::driver::sys;
use cuscratch_alloc::internal::{Check, Gpu};
use cuscratch_alloc::{Error, Result, Stream};

/// A stream, and a one-dimensional grid of blocks. Launching no blocks does nothing.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Launch<'a> {
    stream: &'a Stream,
    blocks: usize,
    threads: u32,
    is_cooperative: bool,
}

impl<'a> Launch<'a> {
    /// `blocks` blocks of `threads` threads each.
    pub fn new(stream: &'a Stream, blocks: usize, threads: u32) -> Self {
        Self { stream, blocks, threads, is_cooperative: false }
    }

    /// Enough blocks of `threads` threads to give each of `items` items a thread.
    pub fn over(stream: &'a Stream, items: usize, threads: u32) -> Self {
        Self::new(stream, items.div_ceil(threads.max(1) as usize), threads)
    }

    /// At most `blocks` blocks for each multiprocessor, for a kernel that strides over its items.
    pub fn at_most_per_multiprocessor(self, blocks: usize) -> Self {
        let processors = self.stream.queue().map_or(1, |queue| queue.gpu.info.multiprocessors);
        Self { blocks: self.blocks.min(blocks.saturating_mul(processors as usize)), ..self }
    }

    /// At most as many blocks as the GPU holds at once, all started together, for a kernel that
    /// strides over its items and waits at a `GridBarrier`.
    pub fn cooperative(self) -> Self {
        Self { is_cooperative: true, ..self }
    }
}

/// One loaded kernel.
pub struct Function {
    pub(crate) name: &'static str,
    pub(crate) handle: usize,
    pub(crate) gpu: &'static Gpu,
}

impl Function {
    /// # Safety
    /// `arguments` must point to values of the kernel's parameter types, with which it stays within
    /// memory that is valid on the stream.
    pub unsafe fn launch(&self, launch: Launch<'_>, arguments: &mut [*const c_void]) -> Result<()> {
        let Launch { stream, blocks, threads, is_cooperative } = launch;
        let Some(queue) = stream.queue().filter(|queue| ptr::eq(queue.gpu, self.gpu)) else {
            return Err(Error::invalid("launch", "its stream is not on the kernel's GPU"));
        };
        let blocks = match i32::try_from(blocks) {
            Ok(0) => return Ok(()),
            Ok(blocks) => blocks as u32,
            Err(_) => {
                return Err(Error::invalid("launch", format!("{blocks} blocks are too many")));
            }
        };
        let _bound = queue.bind()?;
        let (function, stream) = (self.handle as sys::CUfunction, queue.handle());
        let (arguments, extra) = (arguments.as_mut_ptr().cast(), ptr::null_mut());
        // SAFETY: the function and the stream are alive; the rest is the caller's promise.
        let status = unsafe {
            if is_cooperative {
                let mut each = 0;
                sys::cuOccupancyMaxActiveBlocksPerMultiprocessor(
                    &mut each,
                    function,
                    threads as i32,
                    0,
                )
                .check(self.name)?;
                let blocks = blocks.min(each as u32 * self.gpu.info.multiprocessors);
                sys::cuLaunchCooperativeKernel(
                    function, blocks, 1, 1, threads, 1, 1, 0, stream, arguments,
                )
            } else {
                sys::cuLaunchKernel(
                    function, blocks, 1, 1, threads, 1, 1, 0, stream, arguments, extra,
                )
            }
        };
        status.check(self.name)
    }
}
