//! What a convolution is given, and its gradients.

use cuscratch_alloc::{Buffer, DeviceBuffer, ScratchBuffer, View};
use cuscratch_topology::{ConvGeometry, Pass};
use derive_setters::Setters;

use crate::map::Side;
use crate::{Float, NormViews};

/// Which way a convolution goes over its kernel map.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Direction {
    /// From the source to the target, as torch's `conv3d`. The weight is
    /// `(outputs, inputs / groups, Kx, Ky, Kz)`.
    #[default]
    Forward,
    /// From the target to the source, as `conv_transpose3d`. The weight is
    /// `(inputs, outputs / groups, Kx, Ky, Kz)`.
    Transposed,
}

impl Direction {
    /// What makes every voxel that the input reaches.
    pub(crate) fn pass(self, geometry: ConvGeometry) -> Pass {
        if self == Self::Forward {
            Pass::conv_with(geometry)
        } else {
            Pass::conv_transpose_with(geometry)
        }
    }

    pub(super) fn result_side(self) -> Side {
        if self == Self::Forward { Side::Target } else { Side::Source }
    }
}

/// The weight of one layer, in the layout of its [`Direction`].
#[derive(Clone, Copy, Debug)]
pub struct Filter<'a, W: Float> {
    pub(super) weight: View<'a, W>,
    pub(super) outputs: usize,
    pub(super) has_outputs_first: bool,
}

impl<'a, W: Float> Filter<'a, W> {
    /// For a result of `outputs` channels.
    pub fn new(weight: impl Into<View<'a, W>>, outputs: usize) -> Self {
        Self { weight: weight.into(), outputs, has_outputs_first: false }
    }

    /// For a weight of `(outputs, inputs / groups, Kx, Ky, Kz)` in either direction, as layers
    /// have it. [`conv_backward`](crate::conv_backward) takes only the direction's own layout.
    #[must_use]
    #[doc(hidden)]
    pub fn with_outputs_first(self) -> Self {
        Self { has_outputs_first: true, ..self }
    }
}

/// [`ConvOptions`] on buffers, for features of the type `T` and parameters of the type `W`.
pub type ConvViews<'a, T, W = T> = ConvOptions<View<'a, W>, NormViews<'a, T, W>>;

/// Settings of a convolution. Its type parameters say what holds the arrays: [views](ConvViews) or tensors.
#[derive(Clone, Copy, Debug, Setters)]
#[setters(prefix = "with_", strip_option)]
#[non_exhaustive]
pub struct ConvOptions<Parameter, Norm> {
    /// The default is forward.
    pub direction: Direction,
    /// What is added to each channel of the result.
    #[setters(into)]
    pub bias: Option<Parameter>,
    /// The number of groups of channels that do not mix. The default is 1. A depthwise layer, in which
    /// each channel is a group, has kernels of its own.
    pub groups: usize,
    /// Let a GPU multiply f32 features on its tensor cores, which keep only 10 bits of each mantissa.
    #[setters(bool)]
    pub tf32: bool,
    /// A batch norm of the result.
    ///
    /// In evaluation it costs nothing: the norm, its residual and its ReLU are applied to the sums before
    /// they are rounded. On buffers, training and gradients need a [`batch_norm`](crate::batch_norm) of
    /// their own.
    pub norm: Option<Norm>,
}

impl<P, N> Default for ConvOptions<P, N> {
    fn default() -> Self {
        Self { direction: Direction::Forward, bias: None, groups: 1, tf32: false, norm: None }
    }
}

/// Which gradients a backward pass computes. By default, all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Setters)]
#[setters(prefix = "with_")]
#[non_exhaustive]
pub struct Wanted {
    /// That of the features.
    pub features: bool,
    /// That of the weight.
    pub weight: bool,
    /// That of the bias, if there is one.
    pub bias: bool,
}

impl Default for Wanted {
    fn default() -> Self {
        Self { features: true, weight: true, bias: true }
    }
}

/// The gradients that were [`Wanted`], each with the type and the shape of what it is for.
#[derive(Debug)]
#[non_exhaustive]
pub struct ConvGradients<T, W, O: ScratchBuffer = DeviceBuffer> {
    /// For the features.
    pub features: Option<Buffer<T, O>>,
    /// For the weight.
    pub weight: Option<Buffer<W, O>>,
    /// For the bias.
    pub bias: Option<Buffer<W, O>>,
}
