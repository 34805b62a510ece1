//! Looking at a tensor without the panics of tch, and making one out of a block.

use std::ffi::{CStr, c_char, c_void};
use std::ptr;

use cuscratch_alloc::{Device, Error, Result};
use tch::{Kind, Tensor};
use torch_sys::C_tensor;

use super::{Block, Status};

/// A `c10::ScalarType`.
#[derive(Clone, Copy, Default, PartialEq)]
#[repr(transparent)]
pub(crate) struct ScalarType(i8);

impl ScalarType {
    /// For the dtypes of results and of conversions.
    pub(crate) fn of(kind: Kind) -> Result<Self> {
        Ok(Self(match kind {
            Kind::Uint8 => 0,
            Kind::Int => 3,
            Kind::Int64 => 4,
            Kind::Half => 5,
            Kind::Float => 6,
            Kind::Double => 7,
            Kind::Bool => 11,
            Kind::BFloat16 => 15,
            _ => return Err(Error::invalid("kind", format!("no result has the dtype {kind:?}"))),
        }))
    }
}

/// The same as in `tensor.cpp`.
#[derive(Default)]
#[repr(C)]
pub(crate) struct Facts {
    /// It rises with each change in place that autograd sees.
    pub(crate) version: i64,
    /// -1 for the CPU.
    ordinal: i32,
    pub(crate) scalar_type: ScalarType,
    is_usable: bool,
    /// Whether its elements lie in memory as they read, in order.
    pub(crate) is_plain: bool,
}

unsafe extern "C" {
    fn cuscratch_torch_facts(tensor: *const C_tensor, facts: &mut Facts) -> Status;
    fn cuscratch_torch_forbid_growth(tensor: *const C_tensor) -> Status;
    fn cuscratch_torch_set_label(tensor: *const C_tensor, label: *const c_char) -> Status;
    fn cuscratch_torch_has_label(
        tensor: *const C_tensor,
        label: *const c_char,
        has: &mut bool,
    ) -> Status;
    fn cuscratch_torch_adopt(
        block: *mut c_void,
        ordinal: i32,
        skipped: usize,
        bytes: usize,
        scalar_type: ScalarType,
        shape: *const i64,
        rank: usize,
        tensor: &mut *mut C_tensor,
    ) -> Status;
}

impl Facts {
    /// Fails unless `tensor` is an ordinary one, on which tch's getters do not panic.
    pub(crate) fn of(argument: &'static str, tensor: &Tensor) -> Result<Self> {
        let mut facts = Self::default();
        // SAFETY: the tensor is alive.
        unsafe { cuscratch_torch_facts(tensor.as_ptr(), &mut facts) }.check(0)?;
        let error = || Error::invalid(argument, "it is not a dense tensor on the CPU or CUDA");
        facts.is_usable.then_some(facts).ok_or_else(error)
    }

    pub(crate) fn device(&self) -> Device {
        usize::try_from(self.ordinal).map_or(Device::Cpu, Device::Cuda)
    }
}

/// Makes it an error to grow the tensor's storage, which would move it.
pub(crate) fn forbid_growth(tensor: &Tensor) -> Result<()> {
    // SAFETY: the tensor is alive.
    unsafe { cuscratch_torch_forbid_growth(tensor.as_ptr()) }.check(0)
}

/// Marks a variable. All its handles see that, also after a change of dtype or device, and no file does.
pub(crate) fn set_label(variable: &Tensor, label: &CStr) -> Result<()> {
    // SAFETY: the tensor and the string are alive.
    unsafe { cuscratch_torch_set_label(variable.as_ptr(), label.as_ptr()) }.check(0)
}

pub(crate) fn has_label(variable: &Tensor, label: &CStr) -> Result<bool> {
    let mut has = false;
    // SAFETY: the tensor and the string are alive.
    unsafe { cuscratch_torch_has_label(variable.as_ptr(), label.as_ptr(), &mut has) }.check(0)?;
    Ok(has)
}

/// A tensor that owns `block`.
///
/// # Safety
/// `bytes` must be what `shape` and `scalar_type` make, and lie at `address` in a block of
/// `device`. Only without bytes may there be no block.
pub(crate) unsafe fn adopt(
    block: Option<Block>,
    device: Device,
    address: u64,
    bytes: usize,
    scalar_type: ScalarType,
    shape: &[i64],
) -> Result<Tensor> {
    let (handle, skipped) = block
        .as_ref()
        .map_or((ptr::null_mut(), 0), |block| (block.handle, address - block.address));
    let ordinal = if let Device::Cuda(ordinal) = device { ordinal as i32 } else { -1 };
    let (mut tensor, rank) = (ptr::null_mut(), shape.len());
    // SAFETY: the caller's promise. The new tensor is nobody else's.
    unsafe {
        cuscratch_torch_adopt(
            handle,
            ordinal,
            skipped as usize,
            bytes,
            scalar_type,
            shape.as_ptr(),
            rank,
            &mut tensor,
        )
        .check(0)?;
        Ok(Tensor::from_ptr(tensor))
    }
}

/// It changes when a tensor does, unless an optimizer of libtorch's steps it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Stamp {
    version: i64,
    address: usize,
}

impl Stamp {
    pub(crate) fn of(argument: &'static str, tensor: &Tensor) -> Result<Self> {
        Ok(Self {
            version: Facts::of(argument, tensor)?.version,
            address: tensor.data_ptr().addr(),
        })
    }
}
