//! A convolution's weights, and its gradients.

use std::fmt;

use cuscratch_alloc::{Buffer, DeviceBuffer, ScratchBuffer, View};

use crate::Float;

/// The weights of one layer, in torch's layout.
///
/// | For | The weight's shape |
/// |---|---|
/// | [`conv`](crate::conv) | `(outputs, inputs / groups, Kx, Ky, Kz)` |
/// | [`conv_transpose`](crate::conv_transpose) | `(inputs, outputs / groups, Kx, Ky, Kz)` |
#[derive(Clone, Copy)]
pub struct Filter<'a, W> {
    pub(super) weight: View<'a, W>,
    pub(super) bias: Option<View<'a, W>>,
    pub(super) outputs: usize,
    pub(super) groups: usize,
    pub(super) allows_tf32: bool,
}

impl<'a, W: Float> Filter<'a, W> {
    /// For a result of `outputs` channels, with no bias and one group.
    pub fn new(weight: impl Into<View<'a, W>>, outputs: usize) -> Self {
        Self { weight: weight.into(), bias: None, outputs, groups: 1, allows_tf32: false }
    }

    /// With a value to add to each channel of the result.
    #[must_use]
    pub fn with_bias(self, bias: impl Into<View<'a, W>>) -> Self {
        Self { bias: Some(bias.into()), ..self }
    }

    /// With the channels in this many groups that do not mix. A depthwise layer, in which each
    /// channel is a group, has kernels of its own.
    #[must_use]
    pub fn with_groups(self, groups: usize) -> Self {
        Self { groups, ..self }
    }

    /// Whether a GPU may multiply f32 features on its tensor cores, which read only 10 bits of each
    /// mantissa. By default it may not.
    #[must_use]
    pub fn with_tf32(self, allows_tf32: bool) -> Self {
        Self { allows_tf32, ..self }
    }
}

impl<W: Float> fmt::Debug for Filter<'_, W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Filter")
            .field("weight", &self.weight)
            .field("bias", &self.bias)
            .field("outputs", &self.outputs)
            .field("groups", &self.groups)
            .field("allows_tf32", &self.allows_tf32)
            .finish()
    }
}

/// Which gradients a backward pass computes. By default, all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Wanted {
    /// That of the features.
    pub features: bool,
    /// That of the weight.
    pub weight: bool,
    /// That of the bias, if the filter has one.
    pub bias: bool,
}

impl Default for Wanted {
    fn default() -> Self {
        Self { features: true, weight: true, bias: true }
    }
}

impl Wanted {
    /// Sets [`Self::features`].
    #[must_use]
    pub fn with_features(self, features: bool) -> Self {
        Self { features, ..self }
    }

    /// Sets [`Self::weight`].
    #[must_use]
    pub fn with_weight(self, weight: bool) -> Self {
        Self { weight, ..self }
    }

    /// Sets [`Self::bias`].
    #[must_use]
    pub fn with_bias(self, bias: bool) -> Self {
        Self { bias, ..self }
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
