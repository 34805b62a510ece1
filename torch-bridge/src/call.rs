//! From tensors to views, and from buffers to tensors.

use bytemuck::Pod;
use cuscratch_alloc::{AnyBuffer, Buffer, Context, Error, Features, Result, Stream, View};
use cuscratch_network::{bf16, f16};
use tch::{Kind, TchError, Tensor};

use crate::TorchBuffer;
use crate::shim::{self, Facts, ScalarType, records_gradients};

/// What features and values may be.
pub(crate) const FLOATS: &[Kind] = &[Kind::Float, Kind::Half, Kind::BFloat16];

/// Turns tch's errors into ours. Its calls that take a `Scalar` panic instead, so we make none.
pub(crate) trait OrError<T> {
    fn or_error(self) -> Result<T>;
}

impl<T> OrError<T> for Result<T, TchError> {
    fn or_error(self) -> Result<T> {
        self.map_err(|error| {
            let text = if let TchError::Torch(text) = error { text } else { error.to_string() };
            let message = text.lines().next().unwrap_or_default();
            refused_bytes(&text).map_or_else(|| Error::torch(message), Error::out_of_memory)
        })
    }
}

/// tch passes on only the text of an exception. The cudaMallocAsync back end words it differently
/// from the CPU's allocator and the caching one.
fn refused_bytes(message: &str) -> Option<usize> {
    let after = |text| Some(message.split_once(text)?.1);
    let size = after("ried to allocate ").or_else(|| {
        Some(after("exceed allowed memory")?.split_once("Requested")?.1.split_once(": ")?.1)
    });
    let mut words = size?.split_whitespace();
    let (amount, unit) = (words.next()?.parse::<f64>().ok()?, words.next()?);
    let power = ["bytes", "KiB", "MiB", "GiB"].iter().position(|name| unit.starts_with(name))?;
    Some((amount * 1024f64.powi(power as i32)) as usize)
}

/// An element of a result.
pub(crate) trait Element: Pod {
    const SCALAR_TYPE: ScalarType;
}

macro_rules! elements {
    ($($kind:ty => $name:ident),*) => {$(
        impl Element for $kind {
            const SCALAR_TYPE: ScalarType = ScalarType::$name;
        }
    )*};
}

elements!(u8 => U8, i32 => I32, i64 => I64, f16 => F16, bf16 => BF16, f32 => F32, f64 => F64);

/// One call of an operator.
pub(crate) struct Call {
    pub(crate) cx: Context<AnyBuffer, TorchBuffer>,
}

/// A contiguous tensor on a call's device.
pub(crate) struct Input<'a> {
    pub(crate) argument: &'static str,
    pub(crate) tensor: Tensor,
    stream: &'a Stream,
    pub(crate) shape: Vec<usize>,
    /// As it was given.
    pub(crate) kind: Kind,
    pub(crate) scalar_type: ScalarType,
}

impl Call {
    /// Fails unless the tensor is on this device, and of one of `kinds` if any are named.
    pub(crate) fn kind_of(
        &self,
        argument: &'static str,
        tensor: &Tensor,
        kinds: &[Kind],
    ) -> Result<Kind> {
        let found = Facts::of(argument, tensor)?.device();
        if found != self.cx.device() {
            return Err(Error::device_mismatch(argument, self.cx.device(), found));
        }
        let kind = tensor.f_kind().map_err(|error| Error::invalid(argument, error))?;
        if !kinds.is_empty() && !kinds.contains(&kind) {
            return Err(Error::invalid(
                argument,
                format!("its dtype is {kind:?}, not one of {kinds:?}"),
            ));
        }
        Ok(kind)
    }

    /// Fails as [`Self::kind_of`] does.
    pub(crate) fn input(
        &self,
        argument: &'static str,
        tensor: &Tensor,
        kinds: &[Kind],
    ) -> Result<Input<'_>> {
        let (kind, facts) = (self.kind_of(argument, tensor, kinds)?, Facts::of(argument, tensor)?);
        let tensor = if facts.is_plain { tensor.shallow_clone() } else { copy_of(tensor)? };
        let shape = tensor.size().into_iter().map(|len| len as usize).collect();
        Ok(Input {
            argument,
            tensor,
            stream: self.cx.stream(),
            shape,
            kind,
            scalar_type: facts.scalar_type,
        })
    }

    /// Any of [`FLOATS`], as f32.
    pub(crate) fn floats(&self, argument: &'static str, tensor: &Tensor) -> Result<Input<'_>> {
        let mut input = self.input(argument, tensor, FLOATS)?;
        if input.kind != Kind::Float {
            input.tensor =
                input.tensor.f_detach().and_then(|t| t.f_to_kind(Kind::Float)).or_error()?;
        }
        Ok(input)
    }
}

impl Input<'_> {
    /// The elements, or for an array type, groups of them.
    pub(crate) fn view<T: Pod>(&self) -> Result<View<'_, T>> {
        let bytes = self.tensor.numel() * self.tensor.kind().elt_size_in_bytes();
        // SAFETY: the tensor is contiguous and alive, and torch orders it on the current stream.
        unsafe { View::<u8>::from_raw(self.tensor.data_ptr() as u64, bytes, self.stream) }.cast()
    }

    pub(crate) fn wrong_shape(&self, expected: impl std::fmt::Display) -> Error {
        Error::invalid(self.argument, format!("its shape is {:?}, not {expected}", self.shape))
    }

    pub(crate) fn check_shape(&self, expected: &[usize]) -> Result<()> {
        (self.shape == expected)
            .then_some(())
            .ok_or_else(|| self.wrong_shape(format!("{expected:?}")))
    }

    /// The size of the last axis, if the others are `leading`.
    pub(crate) fn last_after(&self, leading: &[usize]) -> Result<usize> {
        match self.shape.split_last() {
            Some((&last, others)) if others == leading => Ok(last),
            _ => Err(self.wrong_shape(format!("{leading:?} and one more axis"))),
        }
    }

    /// The number of channels, if the other axes are `leading`. Without an axis of its own it is 1.
    pub(crate) fn channels_after(&self, leading: &[usize]) -> Result<usize> {
        if self.shape == leading { Ok(1) } else { self.last_after(leading) }
    }

    /// As f32, with the channels of [`Self::channels_after`].
    pub(crate) fn features(&self, leading: &[usize]) -> Result<Features<'_>> {
        Ok(Features::new(self.view()?, self.channels_after(leading)?))
    }
}

/// A contiguous copy, with no gradient.
pub(crate) fn copy_of(tensor: &Tensor) -> Result<Tensor> {
    let mut copy = Tensor::f_empty(tensor.size(), (tensor.kind(), tensor.device())).or_error()?;
    copy.f_copy_(&tensor.f_detach().or_error()?).or_error()?;
    Ok(copy)
}

/// A tensor that owns the buffer's memory, with the shape `leading` and then `trailing`.
pub(crate) fn tensor<T: Element>(
    buffer: Buffer<T, TorchBuffer>,
    leading: &[usize],
    trailing: &[usize],
) -> Result<Tensor> {
    // SAFETY: `T` is that scalar type.
    unsafe { tensor_of(T::SCALAR_TYPE, buffer, &[leading, trailing].concat()) }
}

/// For an operator that would otherwise cut a gradient silently.
pub(crate) fn refuse_gradient(argument: &'static str, tensor: &Tensor, reason: &str) -> Result<()> {
    Facts::of(argument, tensor)?;
    if records_gradients() && tensor.requires_grad() {
        return Err(Error::invalid(argument, reason));
    }
    Ok(())
}

/// [`tensor`] with one axis.
pub(crate) fn flat<T: Element>(buffer: Buffer<T, TorchBuffer>) -> Result<Tensor> {
    let len = buffer.len();
    tensor(buffer, &[len], &[])
}

/// [`tensor`], converted to `kind`.
pub(crate) fn floats(
    buffer: Buffer<f32, TorchBuffer>,
    kind: Kind,
    leading: &[usize],
    trailing: &[usize],
) -> Result<Tensor> {
    let singles = tensor(buffer, leading, trailing)?;
    if kind == Kind::Float { Ok(singles) } else { singles.f_to_kind(kind).or_error() }
}

/// # Safety
/// `T` must be as large as `scalar_type`.
pub(crate) unsafe fn tensor_of<T: Pod>(
    scalar_type: ScalarType,
    buffer: Buffer<T, TorchBuffer>,
    shape: &[usize],
) -> Result<Tensor> {
    assert_eq!(shape.iter().fold(1usize, |len, &axis| len.saturating_mul(axis)), buffer.len());
    let (device, address, bytes) =
        (buffer.stream().device(), buffer.device_ptr(), buffer.len() * size_of::<T>());
    let shape = Vec::from_iter(shape.iter().map(|&len| len as i64));
    let block = buffer.into_memory().and_then(TorchBuffer::into_block);
    // SAFETY: the buffer held the bytes of that shape, by the assertion and the caller's promise.
    unsafe { shim::adopt(block, device, address, bytes, scalar_type, &shape) }
}

#[test]
fn torchs_refusals_give_their_size() {
    assert_eq!(
        refused_bytes("CUDA out of memory. Tried to allocate 1.50 GiB. GPU 0"),
        Some(3 << 29)
    );
    let of_async_pool = "Allocation on device 0 would exceed allowed memory. (out of memory)\n\
        Currently allocated     : 9.00 GiB\nRequested               : 2.50 MiB\nDevice limit";
    assert_eq!(refused_bytes(of_async_pool), Some(5 << 19));
    let refused = Tensor::f_empty([1 << 50], (Kind::Uint8, tch::Device::Cpu)).or_error();
    assert!(matches!(refused, Err(Error::OutOfMemory { bytes, .. }) if bytes == 1 << 50));
}
