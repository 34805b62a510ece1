//! What a batch norm is given.

use std::fmt;

use cuscratch_alloc::{AnyBuffer, Buffer, Result, ScratchBuffer, View};

use crate::Float;

/// Replaces each element by its sum over all processes, in the order of the buffer's stream.
pub type AllReduce<'a> = dyn Fn(&mut Buffer<f64, AnyBuffer>) -> Result<()> + Sync + 'a;

/// A batch norm for features of the type `T`, with parameters of the type `W`.
///
/// Each channel becomes `(x - mean) / sqrt(variance + epsilon) * weight + bias`. A residual is added
/// to that, and a ReLU comes last. By default the statistics are those of the features' own rows,
/// epsilon is 1e-5, and there is nothing else. With no parameters to tell `W` by, write
/// `Norm::<f32>::default()`.
#[derive(Clone, Copy)]
pub struct Norm<'a, T, W = T> {
    pub(super) affine: Option<[View<'a, W>; 2]>,
    pub(super) given: Option<[View<'a, W>; 2]>,
    pub(super) residual: Option<View<'a, T>>,
    pub(super) all_reduce: Option<&'a AllReduce<'a>>,
    pub(super) epsilon: f64,
    pub(super) has_relu: bool,
}

impl<T, W> Default for Norm<'_, T, W> {
    fn default() -> Self {
        Self {
            affine: None,
            given: None,
            residual: None,
            all_reduce: None,
            epsilon: 1e-5,
            has_relu: false,
        }
    }
}

impl<'a, T: Float, W: Float> Norm<'a, T, W> {
    /// With a weight and a bias for each channel.
    #[must_use]
    pub fn with_affine(self, weight: impl Into<View<'a, W>>, bias: impl Into<View<'a, W>>) -> Self {
        Self { affine: Some([weight.into(), bias.into()]), ..self }
    }

    /// With these statistics in the place of the rows' own, as in evaluation.
    #[must_use]
    pub fn with_statistics(
        self,
        mean: impl Into<View<'a, W>>,
        variance: impl Into<View<'a, W>>,
    ) -> Self {
        Self { given: Some([mean.into(), variance.into()]), ..self }
    }

    /// With the rows' statistics taken over all processes. Each must make the same calls in the same
    /// order, even one that has no rows. Either pass calls `all_reduce` once, and the forward one
    /// twice for f64 features.
    #[must_use]
    pub fn with_all_reduce(self, all_reduce: &'a AllReduce<'a>) -> Self {
        Self { all_reduce: Some(all_reduce), ..self }
    }

    /// With what is added to the variance.
    #[must_use]
    pub fn with_eps(self, eps: f64) -> Self {
        Self { epsilon: eps, ..self }
    }

    /// With rows to add, of the result's shape.
    #[must_use]
    pub fn with_residual(self, residual: impl Into<View<'a, T>>) -> Self {
        Self { residual: Some(residual.into()), ..self }
    }

    /// Whether a ReLU comes last.
    #[must_use]
    pub fn with_relu(self, has_relu: bool) -> Self {
        Self { has_relu, ..self }
    }
}

impl<T: Float, W: Float> fmt::Debug for Norm<'_, T, W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Norm")
            .field("affine", &self.affine)
            .field("statistics", &self.given)
            .field("residual", &self.residual)
            .field("epsilon", &self.epsilon)
            .field("has_relu", &self.has_relu)
            .finish_non_exhaustive()
    }
}

/// Running statistics, which a batch norm moves towards those of its rows, in place.
///
/// As in torch, the variance is the unbiased one. Fewer than two rows leave both as they are.
pub struct Running<'a, W> {
    /// Nothing else reads or writes them while they are borrowed.
    pub(super) arrays: [View<'a, W>; 2],
    pub(super) momentum: f64,
}

impl<'a, W: Float> Running<'a, W> {
    /// `momentum`, from 0 to 1, is the share that the new statistics get.
    pub fn new(
        mean: &'a mut Buffer<W, impl ScratchBuffer>,
        variance: &'a mut Buffer<W, impl ScratchBuffer>,
        momentum: f64,
    ) -> Self {
        Self { arrays: [mean.view(), variance.view()], momentum }
    }

    /// # Safety
    /// Both must be writable, and no other thread or stream may use them meanwhile.
    #[doc(hidden)]
    pub unsafe fn from_views(mean: View<'a, W>, variance: View<'a, W>, momentum: f64) -> Self {
        Self { arrays: [mean, variance], momentum }
    }
}

impl<W: Float> fmt::Debug for Running<'_, W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Running({:?}, momentum {})", self.arrays, self.momentum)
    }
}
