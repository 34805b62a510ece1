//! Typed, owned memory.

use std::any::type_name;
use std::marker::PhantomData;
use std::thread::{self, ThreadId};
use std::{fmt, slice};

use bytemuck::Pod;

use crate::gpu::Gpu;
use crate::{
    ALIGNMENT, AnyBuffer, Device, DeviceBuffer, Error, Result, ScratchBuffer, Stream, View,
    transfer,
};

/// An array of `T` in memory from the buffer type `B`, made by an [`Allocator`](crate::Allocator).
///
/// It keeps its stream and its pool alive, and is released in stream order when dropped.
///
/// On a GPU, a reference to it is an argument of a cudarc launch, as one to a `CudaSlice` is. Launch
/// on [`Stream::as_cudarc`] of its own stream. On any other, pass a [`Fenced`](crate::Fenced) view.
pub struct Buffer<T, B: ScratchBuffer = DeviceBuffer> {
    /// `None` when the buffer holds no bytes.
    memory: Option<B>,
    pub(crate) address: u64,
    len: usize,
    pub(crate) stream: Stream,
    /// On the host, the thread that made it stands for its stream.
    maker: Option<ThreadId>,
    /// Cleared by whatever may write the elements.
    mark: Option<u64>,
    elements: PhantomData<T>,
}

/// A [`Buffer`] whose buffer type is hidden, as an [`AnyContext`](crate::AnyContext) makes it.
pub type AnyArray<T> = Buffer<T, AnyBuffer>;

impl<T: Pod, B: ScratchBuffer> Buffer<T, B> {
    /// # Safety
    /// The contents must not be read before they are written.
    pub(crate) unsafe fn uninit(len: usize, pool: &B::Pool, stream: &Stream) -> Result<Self> {
        const { assert!(align_of::<T>() <= ALIGNMENT) };
        let bytes = len.saturating_mul(size_of::<T>());
        // Leaves adaptors room to pad any request without overflowing.
        if bytes > isize::MAX as usize / 2 {
            return Err(Error::out_of_memory(bytes));
        }
        if let Some(queue) = stream.queue().filter(|_| bytes > 0 && !B::CAPTURABLE) {
            queue.refuse_capture(crate::graph::UNCAPTURABLE_MEMORY)?;
        }
        let memory = (bytes > 0).then(|| B::create(bytes, pool, stream)).transpose()?;
        let address = memory.as_ref().map_or(ALIGNMENT as u64, B::device_ptr);
        let buffer = Self {
            memory,
            address,
            len,
            stream: stream.clone(),
            maker: stream.queue().is_none().then(|| thread::current().id()),
            mark: None,
            elements: PhantomData,
        };
        if address == 0 || !address.is_multiple_of(ALIGNMENT as u64) {
            let name = type_name::<B>();
            let cause = anyhow::anyhow!("{name} gave {address:#x}: null, or not 256-byte aligned");
            return Err(Error::Allocator(cause));
        }
        Ok(buffer)
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The stream that the contents and the release are ordered on.
    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    /// The address of the first element, for kernels on [`Self::stream`].
    pub fn device_ptr(&self) -> u64 {
        self.address
    }

    /// Borrows the elements, hiding the buffer type.
    pub fn view(&self) -> View<'_, T> {
        // SAFETY: the borrow keeps the memory alive and unchanged, and it is ordered on `stream`.
        unsafe { View::from_raw(self.address, self.len, &self.stream) }
    }

    /// The elements, if they are in host memory.
    pub fn as_host_slice(&self) -> Option<&[T]> {
        self.view().as_host_slice()
    }

    /// The elements, if they are in host memory.
    pub fn as_host_slice_mut(&mut self) -> Option<&mut [T]> {
        self.mark = None;
        // SAFETY: a buffer of the host stream is aligned host memory, and the borrow is exclusive.
        let elements = || unsafe { slice::from_raw_parts_mut(self.address as *mut T, self.len) };
        self.stream.queue().is_none().then(elements)
    }

    /// For the CPU back end, whose buffers are all on the host.
    #[doc(hidden)]
    pub fn host(&self) -> &[T] {
        self.as_host_slice().expect("the CPU back end was given device memory")
    }

    /// For the CPU back end, whose buffers are all on the host.
    #[doc(hidden)]
    pub fn host_mut(&mut self) -> &mut [T] {
        self.as_host_slice_mut().expect("the CPU back end was given device memory")
    }

    /// Copies the elements to the host, waiting for the stream.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        self.maker.map_or(Ok(()), crate::notice::report_of)?;
        self.view().to_vec()
    }

    /// Replaces the elements by as many from `source`, which may be on any device. This is how a
    /// [`Graph`](crate::Graph) is given new input. Waits for the host if either side is on it.
    pub fn copy_from<'a>(&mut self, source: impl Into<View<'a, T>>) -> Result<()> {
        let source = source.into();
        self.mark = None;
        if source.len() != self.len {
            return Err(Error::invalid(
                "source",
                format!("it has {} elements, not {}", source.len(), self.len),
            ));
        }
        if let Some(queue) = self.stream.queue().filter(|_| source.device() == Device::Cpu) {
            queue.refuse_capture("a copy from the host")?;
        }
        let home = match (self.stream.device(), source.device()) {
            (Device::Cpu, Device::Cuda(_)) => source.wait_for_home()?,
            _ => self.stream.clone(),
        };
        let source = source.fence_across_devices(&home)?;
        let (to, from, bytes) = (self.address, source.device_ptr(), self.len * size_of::<T>());
        // SAFETY: both have that many bytes, nothing else borrows ours, and the fence keeps theirs valid.
        unsafe {
            match (home.queue(), source.device()) {
                (Some(queue), Device::Cuda(other)) if other != queue.gpu.ordinal() => {
                    transfer::copy_from_peer(queue, to, Gpu::get(other)?, from, bytes)?
                }
                _ => transfer::copy(&home, to, from, bytes)?,
            }
        }
        drop(source);
        self.stream.wait_for(&home)
    }

    /// What [`Self::set_mark`] has set, unless the elements have been borrowed for writing since.
    #[doc(hidden)]
    pub fn mark(&self) -> Option<u64> {
        self.mark
    }

    /// For one who keeps facts about the elements, and must know whether they still hold.
    #[doc(hidden)]
    pub fn set_mark(&mut self, mark: Option<u64>) {
        self.mark = mark;
    }

    /// Only the first `len` elements, in the same memory.
    #[doc(hidden)]
    pub fn truncated(mut self, len: usize) -> Self {
        (self.len, self.mark) = (self.len.min(len), None);
        self
    }

    /// Gives up the memory, which the caller must then release. `None` if there are no bytes.
    #[doc(hidden)]
    pub fn into_memory(mut self) -> Option<B> {
        self.memory.take()
    }

    /// The same bytes as elements of another type, such as `[f32; 3]` as `f32`.
    ///
    /// Fails if they do not make a whole number of `U`.
    pub fn cast<U: Pod>(mut self) -> Result<Buffer<U, B>> {
        let view = self.view().cast::<U>()?;
        let (address, len) = (view.device_ptr(), view.len());
        let (memory, stream) = (self.memory.take(), self.stream.clone());
        Ok(Buffer {
            memory,
            address,
            len,
            stream,
            maker: self.maker,
            mark: None,
            elements: PhantomData,
        })
    }
}

impl<T: Pod> Buffer<T, AnyBuffer> {
    /// Recovers the buffer type that [`Allocator::erase`](crate::Allocator::erase) hid.
    ///
    /// Fails if the memory is from another type than `B`.
    pub fn downcast<B: ScratchBuffer>(mut self) -> Result<Buffer<T, B>> {
        let memory = match self.memory.take().map(AnyBuffer::downcast).transpose() {
            Ok(memory) => memory,
            Err(memory) => {
                self.memory = Some(memory);
                return Err(Error::invalid("B", format!("it is no {}", type_name::<B>())));
            }
        };
        let stream = self.stream.clone();
        Ok(Buffer {
            memory,
            address: self.address,
            len: self.len,
            stream,
            maker: self.maker,
            mark: None,
            elements: PhantomData,
        })
    }
}

impl<'a, T: Pod, B: ScratchBuffer> From<&'a Buffer<T, B>> for View<'a, T> {
    fn from(buffer: &'a Buffer<T, B>) -> Self {
        buffer.view()
    }
}

impl<T, B: ScratchBuffer> Drop for Buffer<T, B> {
    fn drop(&mut self) {
        if let Some(memory) = &mut self.memory {
            crate::graph::note_release(
                self.address..self.address + (self.len * size_of::<T>()) as u64,
            );
            // A release fails only with the device, which the stream's next call reports.
            let _ = memory.clear(&self.stream);
        }
    }
}

impl<T, B: ScratchBuffer> fmt::Debug for Buffer<T, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer([{}; {}] on {})", type_name::<T>(), self.len, self.stream.device())
    }
}
