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

mod convolution;
mod dense;
mod map;
mod norm;
mod pool;
mod voxelizer;

use cuscratch_network as network;
pub use norm::AllReduce;
use tch::{Kind, Tensor};
pub use voxelizer::Voxelized;

use crate::TorchBuffer;

const KINDS: &[Kind] = &[Kind::Float, Kind::Half, Kind::BFloat16, Kind::Double];

/// A kernel map in torch's memory.
pub type KernelMap = network::KernelMap<TorchBuffer>;
/// Settings of [`Ops::conv_with`](crate::Ops::conv_with).
pub type ConvOptions<'a> = network::ConvOptions<&'a Tensor, NormOptions<'a>>;
/// Settings of [`Ops::batch_norm`](crate::Ops::batch_norm). Its parameters and statistics are `(C,)`.
pub type NormOptions<'a> = network::NormOptions<&'a Tensor, &'a Tensor, &'a Tensor, &'a AllReduce>;
