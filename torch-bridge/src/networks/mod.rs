//! The operators of `cuscratch_network`.

/// Evaluates `$body` with `$name` as the Rust type of `$kind`, which is one of [`KINDS`].
macro_rules! with_type {
    ($kind:expr, $name:ident => $body:expr) => {
        match $kind {
            tch::Kind::Half => {
                type $name = cuscratch_network::f16;
                $body
            }
            tch::Kind::BFloat16 => {
                type $name = cuscratch_network::bf16;
                $body
            }
            tch::Kind::Float => {
                type $name = f32;
                $body
            }
            _ => {
                type $name = f64;
                $body
            }
        }
    };
}

/// Calls a method with the types of some features and of their weights.
macro_rules! with_types {
    ($kinds:expr, $receiver:ident.$method:ident $arguments:tt) => {
        with_type!($kinds.0, T => with_type!($kinds.1, W => $receiver.$method::<T, W> $arguments))
    };
}

mod convolution;
mod dense;
mod map;
mod norm;
mod pool;

pub use convolution::ConvOptions;
pub(crate) use convolution::Direction;
use cuscratch_alloc::Result;
pub use map::KernelMap;
pub use norm::{AllReduce, NormOptions};
use tch::{Kind, Tensor};

use crate::call::OrError;

const KINDS: &[Kind] = &[Kind::Float, Kind::Half, Kind::BFloat16, Kind::Double];

/// Autograd follows the conversion.
fn converted(tensor: &Tensor, kind: Kind) -> Result<Tensor> {
    if tensor.kind() == kind {
        Ok(tensor.shallow_clone())
    } else {
        tensor.f_to_kind(kind).or_error()
    }
}
