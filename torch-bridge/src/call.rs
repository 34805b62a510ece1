//! From tensors to views, and from buffers to tensors.

use bytemuck::Pod;
use cuscratch_alloc::{
    Allocator, AnyBuffer, Buffer, Context, Error, Features, Result, Stream, View,
};
use tch::{Kind, TchError, Tensor};

use crate::shim::{self, Facts, ScalarType, records_gradients};
use crate::streams::current_on;
use crate::{Element, TorchBuffer};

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
            Error::torch(text.lines().next().unwrap_or_default())
        })
    }
}

/// tch passes on only the text of an exception. So the copies that operators make get their memory as
/// results do, and running out of it is [`Error::OutOfMemory`].
pub(crate) trait Convert {
    /// With this dtype: itself, or a contiguous copy that autograd follows.
    fn converted(&self, kind: Kind) -> Result<Tensor>;
}

impl Convert for Tensor {
    fn converted(&self, kind: Kind) -> Result<Tensor> {
        if self.kind() == kind {
            return Ok(self.shallow_clone());
        }
        copy_as(self, ScalarType::of(kind)?, kind)
    }
}

/// A contiguous copy, with no gradient.
pub(crate) fn copy_of(tensor: &Tensor) -> Result<Tensor> {
    copy_as(&tensor.f_detach().or_error()?, Facts::of("tensor", tensor)?.scalar_type, tensor.kind())
}

/// `scalar_type` and `kind` name one dtype.
fn copy_as(tensor: &Tensor, scalar_type: ScalarType, kind: Kind) -> Result<Tensor> {
    // SAFETY: the copy writes it all.
    let mut copy = unsafe { unwritten(tensor, &tensor.size(), scalar_type, kind)? };
    copy.f_copy_(tensor).or_error()?;
    Ok(copy)
}

/// A contiguous tensor on the device of `beside`. `scalar_type` and `kind` name one dtype.
///
/// # Safety
/// It must be written before it is read.
pub(crate) unsafe fn unwritten(
    beside: &Tensor,
    shape: &[i64],
    scalar_type: ScalarType,
    kind: Kind,
) -> Result<Tensor> {
    let bytes = shape
        .iter()
        .fold(kind.elt_size_in_bytes(), |bytes, &len| bytes.saturating_mul(len as usize));
    let stream = current_on(Facts::of("tensor", beside)?.device())?;
    // SAFETY: the caller's promise, and those are the bytes of that shape and dtype.
    unsafe {
        adopt(
            Allocator::<TorchBuffer>::new(Default::default(), stream).uninit::<u8>(bytes)?,
            scalar_type,
            shape,
        )
    }
}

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
        shim::note_read(tensor)?;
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
            input.tensor = input.tensor.f_detach().or_error()?.converted(Kind::Float)?;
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
        if self.shape != expected {
            return Err(self.wrong_shape(format!("{expected:?}")));
        }
        Ok(())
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

/// A tensor that owns the buffer's memory, with the shape `leading`, `trailing`, and then `T`'s axes.
pub(crate) fn tensor<T: Element>(
    buffer: Buffer<T, TorchBuffer>,
    leading: &[usize],
    trailing: &[usize],
) -> Result<Tensor> {
    T::adopt(buffer, &[leading, trailing].concat())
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
    tensor(buffer, leading, trailing)?.converted(kind)
}

/// # Safety
/// `T` must be as large as `scalar_type`.
pub(crate) unsafe fn tensor_of<T: Pod>(
    scalar_type: ScalarType,
    buffer: Buffer<T, TorchBuffer>,
    shape: &[usize],
) -> Result<Tensor> {
    assert_eq!(shape.iter().fold(1usize, |len, &axis| len.saturating_mul(axis)), buffer.len());
    let shape = Vec::from_iter(shape.iter().map(|&len| len as i64));
    // SAFETY: the assertion, and the caller's promise.
    unsafe { adopt(buffer, scalar_type, &shape) }
}

/// # Safety
/// The buffer must have just the bytes of that shape and dtype.
unsafe fn adopt<T: Pod>(
    buffer: Buffer<T, TorchBuffer>,
    scalar_type: ScalarType,
    shape: &[i64],
) -> Result<Tensor> {
    let (device, address) = (buffer.stream().device(), buffer.device_ptr());
    let bytes = buffer.len() * size_of::<T>();
    let block = buffer.into_memory().and_then(TorchBuffer::into_block);
    // SAFETY: the caller's promise.
    unsafe { shim::adopt(block, device, address, bytes, scalar_type, shape) }
}

#[test]
fn a_copy_that_does_not_fit_gives_its_size() {
    let huge = Tensor::from(1u8).expand([1 << 48], false);
    // A block on the host has some padding.
    let refuses = |copy, size| matches!(copy, Err(Error::OutOfMemory { bytes, .. }) if bytes / 4096 == size / 4096);
    assert!(refuses(copy_of(&huge), 1usize << 48));
    assert!(refuses(huge.converted(Kind::Float), 1 << 50));
}
