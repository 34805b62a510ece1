//! What a fit is given, and what it gives.

#[cfg(doc)]
use super::{mls, mls_backward};
use cuscratch_alloc::{Buffer, DeviceBuffer, ScratchBuffer, View};
use derive_setters::Setters;

/// How [`mls`] fits a linear function to a query `q`'s neighbours `p_j`, which have the features `f_j`.
///
/// Both weigh them by `w_j = exp(-s_j / 2h)`, where `s_j = |q - p_j|²`, and the bandwidth `h` is
/// `s_[(k - 1) / 2]`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum MlsFit {
    /// Least squares, with the slope damped in each direction in which the query lies far outside the
    /// neighbours' spread. It has no unit of length and keeps constants. The features' coefficients in
    /// a value sum to at most 4.3 in magnitude, wherever the query is.
    ///
    /// With the weights normalized, let `m` and `f` be the means of the points and of the features, `C`
    /// the points' covariance, `b` their covariance with the features, `d = q - m`, and
    /// `l = 0.03 |d|² + 0.001 trace C`. The field gradient is `g = (C² + l² I)⁻¹ C b`, and the value is
    /// `f + g · d`. If `h` is 0, the value is the mean of the neighbours at distance 0, and `g` is 0.
    #[default]
    Damped,
    /// torchbvh's numbers, for models that were trained with it. Its constants suit points about 0.01 to
    /// 1 apart, and queries among them.
    ///
    /// `h` is at least 1e-12, and the basis is `b_j = (1, q - p_j)`. The value is `c_0` of
    /// `(Σ w_j b_j b_jᵀ + 1e-6 I) c = Σ w_j b_j f_j`, and the field gradient is `-c_1..`. If any `s_j`
    /// is at most 1e-12, the value is the mean of those neighbours, and the gradient is 0.
    Torchbvh,
}

/// Settings of [`mls`] and [`mls_backward`].
#[derive(Clone, Copy, Debug, Setters)]
#[setters(prefix = "with_")]
#[non_exhaustive]
pub struct MlsOptions {
    /// The number of neighbours. The default is 8.
    pub k: usize,
    /// Also return the spatial gradient of the fit.
    #[setters(bool)]
    pub field_gradient: bool,
    /// The default is [`MlsFit::Damped`].
    pub fit: MlsFit,
    /// With H heads, queries are `(M, H)` and features `(N, H, channels)`, and each query fits the
    /// features of its own head. The queries' offsets count all M · H. The default is 1.
    pub heads: usize,
}

impl Default for MlsOptions {
    fn default() -> Self {
        Self { k: 8, field_gradient: false, fit: MlsFit::Damped, heads: 1 }
    }
}

/// The result of [`mls`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Interpolated<O: ScratchBuffer = DeviceBuffer> {
    /// `(M, channels)`.
    pub values: Buffer<f32, O>,
    /// `(M, D, channels)`, if [`MlsOptions::field_gradient`] asked for it.
    pub field_gradient: Option<Buffer<f32, O>>,
    /// The `(M, k)` neighbours, for [`mls_backward`].
    pub indices: Buffer<i64, O>,
}

/// The gradient of a loss for the results of [`mls`], and the neighbours that those came from.
#[derive(Clone, Copy, Debug)]
pub struct Upstream<'a> {
    pub(super) indices: View<'a, i64>,
    pub(super) values: View<'a, f32>,
    pub(super) field_gradient: Option<View<'a, f32>>,
}

impl<'a> Upstream<'a> {
    /// With [`Interpolated::indices`], and the gradient for [`Interpolated::values`].
    pub fn new(indices: impl Into<View<'a, i64>>, values: impl Into<View<'a, f32>>) -> Self {
        Self { indices: indices.into(), values: values.into(), field_gradient: None }
    }

    /// Adds the gradient for [`Interpolated::field_gradient`].
    #[must_use]
    pub fn with_field_gradient(self, gradient: impl Into<View<'a, f32>>) -> Self {
        Self { field_gradient: Some(gradient.into()), ..self }
    }
}

/// The result of [`mls_backward`].
#[derive(Debug)]
#[non_exhaustive]
pub struct MlsGradients<const D: usize, O: ScratchBuffer = DeviceBuffer, T = f32> {
    /// `(N, channels)`. A GPU sums it by atomics, unless the context asks for
    /// [`Determinism`](cuscratch_alloc::Determinism).
    pub features: Buffer<f32, O>,
    /// One for each query, in its type.
    pub queries: Buffer<[T; D], O>,
}
