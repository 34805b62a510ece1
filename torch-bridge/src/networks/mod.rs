//! The operators of `cuscratch_network`.

/// Evaluates `$body` with `$name` as the Rust type of `$kind`, which is one of [`KINDS`].
macro_rules! with_type {
    ($kind:expr, $name:ident => $body:expr) => {
        match $kind {
            tch::Kind::Half => {
                type $name = cuscratch_kernel::f16;
                $body
            }
            tch::Kind::BFloat16 => {
                type $name = cuscratch_kernel::bf16;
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

mod aggregate;
mod attention;
mod convolution;
mod dense;
mod map;
mod norm;
mod pool;
mod voxelizer;

pub use aggregate::Aggregation;
pub use attention::Qkv;
use cuscratch_alloc::Result;
use cuscratch_network as network;
pub use norm::AllReduce;
use tch::{Kind, Tensor};
pub use voxelizer::Voxelized;

use crate::TorchBuffer;
use crate::call::Call;
use crate::shim::autocast_kind;

const KINDS: &[Kind] = &[Kind::Float, Kind::Half, Kind::BFloat16, Kind::Double];

/// The type of a product with `tensor`: autocast's if that is on, but f64 stays.
pub(crate) fn computed_in(call: &Call, argument: &'static str, tensor: &Tensor) -> Result<Kind> {
    let given = call.kind_of(argument, tensor, KINDS)?;
    Ok(autocast_kind(call.cx.device())?.filter(|_| given != Kind::Double).unwrap_or(given))
}

/// Groups of rows in torch's memory.
pub type Groups = network::Groups<TorchBuffer>;
/// A kernel map in torch's memory.
pub type KernelMap = network::KernelMap<TorchBuffer>;
/// Settings of [`Ops::conv_with`](crate::Ops::conv_with).
pub type ConvOptions<'a> = network::ConvOptions<&'a Tensor, NormOptions<'a>>;
/// Settings of [`Ops::batch_norm`](crate::Ops::batch_norm) and [`Ops::group_norm`](crate::Ops::group_norm). Their parameters and statistics are `(C,)`.
pub type NormOptions<'a> = network::NormOptions<&'a Tensor, &'a Tensor, &'a Tensor, &'a AllReduce>;
