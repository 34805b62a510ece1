//! The shape of a launch, and the launch itself.

use std::ffi::c_void;
use std::{mem, ptr};

use cudarc::driver::sys;
use cuscratch_alloc::internal::{Check, Gpu};
use cuscratch_alloc::{Error, Result, Stream};
use parking_lot::Mutex;

use super::target::Target;

/// A stream, and a one-dimensional grid of blocks. Launching no blocks does nothing.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Launch<'a> {
    stream: &'a Stream,
    blocks: usize,
    threads: u32,
    shared_bytes: usize,
    is_cooperative: bool,
    overlaps: bool,
}

impl<'a> Launch<'a> {
    /// `blocks` blocks of `threads` threads each.
    pub fn new(stream: &'a Stream, blocks: usize, threads: u32) -> Self {
        Self { stream, blocks, threads, shared_bytes: 0, is_cooperative: false, overlaps: false }
    }

    /// Enough blocks of `threads` threads to give each of `items` items a thread.
    pub fn over(stream: &'a Stream, items: usize, threads: u32) -> Self {
        Self::new(stream, items.div_ceil(threads.max(1) as usize), threads)
    }

    /// At most `blocks` blocks for each multiprocessor, for a kernel that strides over its items.
    pub fn at_most_per_multiprocessor(self, blocks: usize) -> Self {
        let processors = self.stream.multiprocessors();
        Self { blocks: self.blocks.min(blocks.saturating_mul(processors as usize)), ..self }
    }

    /// With this much `extern __shared__` memory for each block.
    #[doc(hidden)]
    pub fn with_shared_bytes(self, shared_bytes: usize) -> Self {
        Self { shared_bytes, ..self }
    }

    /// At most as many blocks as the GPU holds at once, all started together, for a kernel that
    /// strides over its items and has its blocks wait for each other.
    #[doc(hidden)]
    pub fn cooperative(self) -> Self {
        Self { is_cooperative: true, ..self }
    }

    /// For a kernel whose every thread calls `await_earlier_kernels` before it touches memory. From Hopper on,
    /// it is then set up while the last one ends. A graph gains nothing by that.
    #[doc(hidden)]
    pub fn overlapping(self) -> Self {
        Self { overlaps: true, ..self }
    }
}

/// One loaded kernel.
pub struct Function {
    pub(crate) name: &'static str,
    pub(crate) handle: usize,
    pub(crate) gpu: &'static Gpu,
    pub(crate) target: Target,
    pub(crate) allowed_shared_bytes: Mutex<u32>,
}

impl Function {
    /// # Safety
    /// `arguments` must point to values of the kernel's parameter types, with which it stays within
    /// memory that is valid on the stream.
    pub unsafe fn launch(&self, launch: Launch<'_>, arguments: &mut [*const c_void]) -> Result<()> {
        let Launch { stream, blocks, threads, shared_bytes, is_cooperative, overlaps } = launch;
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
        let shared = u32::try_from(shared_bytes).unwrap_or(u32::MAX);
        // SAFETY: the function and the stream are alive; the rest is the caller's promise.
        let status = unsafe {
            if shared > 0 {
                self.allow_shared_bytes(shared)?;
            }
            if is_cooperative {
                let mut each = 0;
                sys::cuOccupancyMaxActiveBlocksPerMultiprocessor(
                    &mut each,
                    function,
                    threads as i32,
                    shared_bytes,
                )
                .check(self.name)?;
                let blocks = blocks.min(each as u32 * self.gpu.info.multiprocessors);
                sys::cuLaunchCooperativeKernel(
                    function, blocks, 1, 1, threads, 1, 1, shared, stream, arguments,
                )
            } else if overlaps && self.target.can_overlap() && !queue.is_capturing()? {
                let mut attribute = mem::zeroed::<sys::CUlaunchAttribute>();
                attribute.id =
                    sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
                attribute.value.programmaticStreamSerializationAllowed = 1;
                let config = sys::CUlaunchConfig {
                    gridDimX: blocks,
                    gridDimY: 1,
                    gridDimZ: 1,
                    blockDimX: threads,
                    blockDimY: 1,
                    blockDimZ: 1,
                    sharedMemBytes: shared,
                    hStream: stream,
                    attrs: &mut attribute,
                    numAttrs: 1,
                };
                sys::cuLaunchKernelEx(&config, function, arguments, extra)
            } else {
                sys::cuLaunchKernel(
                    function, blocks, 1, 1, threads, 1, 1, shared, stream, arguments, extra,
                )
            }
        };
        status.check(self.name)
    }

    /// A kernel must opt in to more than 48 KiB in all. Its GPU must be bound.
    fn allow_shared_bytes(&self, bytes: u32) -> Result<()> {
        let mut allowed = self.allowed_shared_bytes.lock();
        if bytes > *allowed {
            let limit = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            // SAFETY: the function is alive.
            unsafe { sys::cuFuncSetAttribute(self.handle as _, limit, bytes as i32) }
                .check(self.name)?;
            *allowed = bytes;
        }
        Ok(())
    }
}
