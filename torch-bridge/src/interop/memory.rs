//! From a tensor to a view, and from a buffer to a tensor.

use std::fmt;
use std::marker::PhantomData;

use cuscratch_alloc::{Buffer, Device, Error, Result, Stream, View};
use cuscratch_kernel::{bf16, f16};
use tch::{Kind, Tensor};

use crate::call::{OrError, copy_of, tensor_of};
use crate::shim::{ScalarType, forbid_growth};
use crate::streams::current_on;
use crate::{Ops, TorchBuffer};

/// `u8`, `i32`, `i64`, `f16`, `bf16`, `f32` or `f64`, or an array of elements, which is a tensor's
/// last axis.
pub trait Element: sealed::Element {}

mod sealed {
    use super::*;

    pub trait Element: bytemuck::Pod {
        const KIND: Kind;

        fn axes() -> Vec<usize>;

        /// `leading` are the axes before its own.
        fn adopt(buffer: Buffer<Self, TorchBuffer>, leading: &[usize]) -> Result<Tensor>;
    }
}

macro_rules! numbers {
    ($($number:ty => $kind:ident),*) => {$(
        impl Element for $number {}

        impl sealed::Element for $number {
            const KIND: Kind = Kind::$kind;

            fn axes() -> Vec<usize> {
                Vec::new()
            }

            fn adopt(buffer: Buffer<Self, TorchBuffer>, leading: &[usize]) -> Result<Tensor> {
                // SAFETY: that is its dtype.
                unsafe { tensor_of(ScalarType::of(Self::KIND)?, buffer, leading) }
            }
        }
    )*};
}

numbers!(u8 => Uint8, i32 => Int, i64 => Int64, f16 => Half, bf16 => BFloat16, f32 => Float, f64 => Double);

impl<T: Element, const N: usize> Element for [T; N] {}

impl<T: Element, const N: usize> sealed::Element for [T; N] {
    const KIND: Kind = T::KIND;

    fn axes() -> Vec<usize> {
        [vec![N], T::axes()].concat()
    }

    fn adopt(buffer: Buffer<Self, TorchBuffer>, leading: &[usize]) -> Result<Tensor> {
        T::adopt(buffer.cast()?, &[leading, &[N]].concat())
    }
}

/// Holds a tensor's elements, and lends them as a [`View`] on the stream that was current.
///
/// ```
/// use cuscratch_topology::{self as topology, Transform};
/// use cuscratch_torch::{TensorView, context, into_tensor};
///
/// let ijk = tch::Tensor::from_slice2(&[[4, 5, 6], [1, 2, 3]]);
/// let (cx, voxels) = (context(ijk.device())?, TensorView::<[i32; 3]>::new(&ijk)?);
/// let grid = topology::from_ijk(&cx, voxels.view(), Transform::IDENTITY)?;
/// assert_eq!(into_tensor(topology::coordinates(&cx, &grid)?)?, ijk.flip(0));
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub struct TensorView<T> {
    /// No other handle shares it, so nobody can give it another storage.
    tensor: Tensor,
    stream: Stream,
    len: usize,
    elements: PhantomData<T>,
}

impl<T: Element> TensorView<T> {
    /// Fails unless the tensor has `T`'s dtype, and its axes last.
    ///
    /// A contiguous tensor on a GPU is lent in place, and from now on its storage cannot grow, as after
    /// `numpy()` in Python. Any other is copied: on the CPU a view is a `&[T]`, which nothing may change.
    pub fn new(tensor: &Tensor) -> Result<Self> {
        let call = Ops::new().beside("tensor", tensor)?;
        let (input, axes) = (call.input("tensor", tensor, &[T::KIND])?, T::axes());
        let Some(leading) = input.shape.strip_suffix(&*axes) else {
            return Err(input.wrong_shape(format!("one that ends with {axes:?}")));
        };
        let len = leading.iter().product();
        let tensor = match call.cx.device() {
            Device::Cpu if input.tensor.data_ptr() == tensor.data_ptr() => copy_of(tensor)?,
            _ => input.tensor.f_detach().or_error()?,
        };
        input.view::<T>()?;
        forbid_growth(&tensor)?;
        Ok(Self { tensor, stream: call.cx.stream().clone(), len, elements: PhantomData })
    }

    /// All leading axes as one.
    pub fn view(&self) -> View<'_, T> {
        // SAFETY: `new` saw that many aligned elements, in a storage that we hold and that cannot
        // move. On the host nobody else has it, and on a GPU torch orders it on that stream.
        unsafe { View::from_raw(self.tensor.data_ptr() as u64, self.len, &self.stream) }
    }
}

impl<'a, T: Element> From<&'a TensorView<T>> for View<'a, T> {
    fn from(tensor: &'a TensorView<T>) -> Self {
        tensor.view()
    }
}

impl<T> fmt::Debug for TensorView<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TensorView").field("len", &self.len).field("stream", &self.stream).finish()
    }
}

/// A tensor that owns the buffer's memory. Its shape is the buffer's length, and then `T`'s axes.
/// torch has no `u32`, so [`cast`](Buffer::cast) such a buffer to `i32` first.
///
/// Fails unless the buffer's stream is torch's current one, as that of [`context`](crate::context)
/// is: torch would not order its work after any other.
pub fn into_tensor<T: Element>(buffer: Buffer<T, TorchBuffer>) -> Result<Tensor> {
    if *buffer.stream() != current_on(buffer.stream().device())? {
        return Err(Error::invalid("buffer", "its stream is not torch's current one"));
    }
    let len = buffer.len();
    T::adopt(buffer, &[len])
}
