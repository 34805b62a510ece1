//! A caller's tensor that is needed again later, as it was.

use cuscratch_alloc::{Error, Result};
use tch::{Kind, Tensor};

use crate::call::{Call, OrError, copy_of};
use crate::shim::Stamp;

#[derive(Debug)]
pub(super) struct Kept {
    argument: &'static str,
    remedy: &'static str,
    tensor: Tensor,
    stamp: Stamp,
    /// The bits of a trained variable. libtorch's SGD changes one without raising its version.
    bits: Option<Tensor>,
}

/// Only an f32 tensor that is kept can need a gradient.
fn bits_of(tensor: &Tensor) -> Result<Tensor> {
    tensor.f_detach().and_then(|plain| plain.f_view_dtype(Kind::Int)).or_error()
}

impl Kept {
    pub(super) fn new(
        call: &Call,
        argument: &'static str,
        tensor: &Tensor,
        remedy: &'static str,
    ) -> Result<Self> {
        let is_compared = tensor.requires_grad() && call.cx.checks_values();
        let bits = is_compared.then(|| copy_of(&bits_of(tensor)?)).transpose()?;
        let stamp = Stamp::of(argument, tensor)?;
        Ok(Self { argument, remedy, tensor: tensor.shallow_clone(), stamp, bits })
    }

    /// Fails if it has changed. With `compares`, that waits for the host if it needs a gradient.
    pub(super) fn get(&self, compares: bool) -> Result<&Tensor> {
        let is_same = Stamp::of(self.argument, &self.tensor)? == self.stamp
            && match self.bits.as_ref().filter(|_| compares) {
                Some(bits) => bits.f_equal(&bits_of(&self.tensor)?).or_error()?,
                None => true,
            };
        if !is_same {
            let reason = format!("the tensor has been changed in place; {}", self.remedy);
            return Err(Error::invalid(self.argument, reason));
        }
        Ok(&self.tensor)
    }
}
