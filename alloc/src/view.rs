//! Borrowed inputs, whatever allocated them.

use std::marker::PhantomData;
use std::ops::{Bound, Deref, RangeBounds};
use std::sync::Arc;
use std::{any, fmt, slice};

use bytemuck::Pod;
use cudarc::driver::{CudaSlice, CudaStream, CudaView, DevicePtr};

use crate::graph::branches;
use crate::{Device, Error, Result, Stream, transfer};

/// A borrowed array on some device: from a [`Buffer`](crate::Buffer), a cudarc slice or a host slice.
///
/// It cannot outlive what it borrows:
///
/// ```compile_fail,E0505
/// # use cuscratch_alloc::{Context, Stream};
/// let buffer = Context::new(Stream::host()).upload(&[1u8]).unwrap();
/// let view = buffer.view();
/// drop(buffer);
/// view.to_vec().unwrap();
/// ```
#[derive(Clone, Copy)]
pub struct View<'a, T> {
    pub(crate) address: u64,
    len: usize,
    home: Home<'a>,
    elements: PhantomData<&'a [T]>,
}

/// What a view's contents and release are ordered on.
#[derive(Clone, Copy)]
enum Home<'a> {
    Stream(&'a Stream),
    Cudarc(&'a dyn CudarcMemory),
}

static HOST: Stream = Stream::host();

/// Memory whose reads and writes cudarc tracks with events.
trait CudarcMemory: Sync {
    fn home(&self) -> &Arc<CudaStream>;

    /// Makes the home stream wait for tracked writes, records a read there, and returns the
    /// address.
    fn touch(&self) -> u64;
}

macro_rules! view_of_cudarc {
    ($memory:ty) => {
        impl<T: Pod + Sync> CudarcMemory for $memory {
            fn home(&self) -> &Arc<CudaStream> {
                cudarc::driver::DeviceSlice::stream(self)
            }

            fn touch(&self) -> u64 {
                self.device_ptr(self.home()).0
            }
        }

        impl<'a, T: Pod + Sync> From<&'a $memory> for View<'a, T> {
            fn from(memory: &'a $memory) -> Self {
                let (address, len) = (memory.touch(), memory.len());
                Self { address, len, home: Home::Cudarc(memory), elements: PhantomData }
            }
        }
    };
}

view_of_cudarc!(CudaSlice<T>);
view_of_cudarc!(CudaView<'_, T>);

impl Home<'_> {
    fn stream(self) -> Result<Stream> {
        match self {
            Self::Stream(stream) => Ok(stream.clone()),
            Self::Cudarc(memory) => Stream::from_cudarc(memory.home().clone()),
        }
    }
}

impl<'a, T: Pod> View<'a, T> {
    /// Views `len` elements at `address`.
    ///
    /// # Safety
    /// They must be aligned, initialized memory of `stream`'s device, which for `'a` is not
    /// freed, nor written if it is the host's. All writes and the release must be ordered on `stream`.
    pub unsafe fn from_raw(address: u64, len: usize, stream: &'a Stream) -> Self {
        Self { address, len, home: Home::Stream(stream), elements: PhantomData }
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Where the elements are.
    pub fn device(&self) -> Device {
        match self.home {
            Home::Stream(stream) => stream.device(),
            Home::Cudarc(memory) => Device::Cuda(memory.home().context().ordinal()),
        }
    }

    /// The address of the first element. Use it on a stream under [`Self::fence`].
    pub fn device_ptr(&self) -> u64 {
        self.address
    }

    /// The elements, if they are in host memory.
    pub fn as_host_slice(&self) -> Option<&'a [T]> {
        match self.device() {
            Device::Cpu if self.len == 0 => Some(&[]),
            // SAFETY: a view on the host borrows aligned, initialized host memory for `'a`.
            Device::Cpu => Some(unsafe { slice::from_raw_parts(self.address as _, self.len) }),
            Device::Cuda(_) => None,
        }
    }

    /// Copies the elements to the host, waiting for their stream.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        let bytes = self.len * size_of::<T>();
        let mut elements: Vec<T> = bytemuck::allocation::try_zeroed_vec(self.len)
            .map_err(|()| Error::out_of_memory(bytes))?;
        let stream = self.wait_for_home()?;
        // SAFETY: both ranges hold `bytes` bytes, and outlive the wait below.
        unsafe { transfer::copy(&stream, elements.as_mut_ptr() as u64, self.address, bytes)? };
        Stream::host().wait_for(&stream)?;
        Ok(elements)
    }

    /// Waits for the stream that the elements are ordered on, and returns it.
    pub(crate) fn wait_for_home(&self) -> Result<Stream> {
        let stream = self.home.stream()?;
        stream.synchronize().map(|()| stream)
    }

    /// A part of the view, or an error if `range` is not within it.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Self> {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&last) => last.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => self.len,
        };
        if start > end || end > self.len {
            let reason = format!("{start}..{end} is not within {} elements", self.len);
            return Err(Error::invalid("range", reason));
        }
        let address = self.address + (start * size_of::<T>()) as u64;
        Ok(Self { address, len: end - start, ..*self })
    }

    /// The same bytes as elements of another type, such as `f32` as `[f32; 3]`.
    ///
    /// Fails if they do not make a whole number of aligned `U`.
    pub fn cast<U: Pod>(&self) -> Result<View<'a, U>> {
        const { assert!(size_of::<U>() > 0) };
        let bytes = self.len * size_of::<T>();
        let align = align_of::<U>() as u64;
        // Even an empty slice must be aligned, and it may lie anywhere.
        let address = if bytes == 0 { self.address.next_multiple_of(align) } else { self.address };
        if !bytes.is_multiple_of(size_of::<U>()) || !address.is_multiple_of(align) {
            let name = any::type_name::<U>();
            let reason = format!("{bytes} bytes at {:#x} are no array of {name}", self.address);
            return Err(Error::invalid("view", reason));
        }
        let len = bytes / size_of::<U>();
        Ok(View { address, len, home: self.home, elements: PhantomData })
    }

    /// Makes the elements safe to read on `stream` for as long as the guard lives.
    ///
    /// If they belong to another stream, `stream` waits for it now, and it waits for `stream` when
    /// the guard drops; neither blocks the host. On another device, the error names `argument`.
    pub fn fence<'s>(self, argument: &'static str, stream: &'s Stream) -> Result<Fenced<'s, T>>
    where
        'a: 's,
    {
        let (expected, found) = (stream.device(), self.device());
        if expected != found {
            return Err(Error::device_mismatch(argument, expected, found));
        }
        self.fence_across_devices(stream)
    }

    pub(crate) fn fence_across_devices<'s>(self, stream: &'s Stream) -> Result<Fenced<'s, T>>
    where
        'a: 's,
    {
        let mut home = self.home.stream()?;
        match branches::order_read(stream, &home, self.address)? {
            true => home = stream.clone(),
            false => stream.wait_for(&home)?,
        }
        Ok(Fenced { view: self, order: Order { memory: self.home, home, stream } })
    }
}

/// A [`View`] that work on one stream may read. Made by [`View::fence`].
#[must_use]
pub struct Fenced<'a, T> {
    view: View<'a, T>,
    order: Order<'a>,
}

/// When it drops, the memory's home stream waits for the one that has read it.
struct Order<'a> {
    memory: Home<'a>,
    home: Stream,
    stream: &'a Stream,
}

impl<'a, T: Pod> Fenced<'a, T> {
    /// The same fence, around the elements' bytes.
    #[doc(hidden)]
    pub fn into_bytes(self) -> Fenced<'a, u8> {
        let Self { view: View { address, len, home, .. }, order } = self;
        let view = View { address, len: len * size_of::<T>(), home, elements: PhantomData };
        Fenced { view, order }
    }

    /// For the CPU back end. An input gets there only through its fence, which has refused any other device.
    #[doc(hidden)]
    pub fn host(&self) -> &'a [T] {
        self.as_host_slice().expect("it is fenced on the host's stream")
    }
}

impl<'a, T> Deref for Fenced<'a, T> {
    type Target = View<'a, T>;

    fn deref(&self) -> &Self::Target {
        &self.view
    }
}

impl Drop for Order<'_> {
    fn drop(&mut self) {
        // A wait fails only with the device, which the stream's next call reports.
        let _ = self.home.wait_for(self.stream);
        if let Home::Cudarc(memory) = self.memory {
            memory.touch();
        }
    }
}

impl<'a, T: Pod> From<&'a [T]> for View<'a, T> {
    fn from(elements: &'a [T]) -> Self {
        // SAFETY: a shared slice is host memory that nobody writes or frees for `'a`.
        unsafe { Self::from_raw(elements.as_ptr() as u64, elements.len(), &HOST) }
    }
}

impl<'a, T: Pod, const N: usize> From<&'a [T; N]> for View<'a, T> {
    fn from(elements: &'a [T; N]) -> Self {
        elements.as_slice().into()
    }
}

impl<'a, T: Pod> From<&'a Vec<T>> for View<'a, T> {
    fn from(elements: &'a Vec<T>) -> Self {
        elements.as_slice().into()
    }
}

impl<T: Pod> fmt::Debug for View<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "View([{}; {}] on {})", any::type_name::<T>(), self.len, self.device())
    }
}
