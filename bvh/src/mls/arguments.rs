//! What a fit is given, and what it gives.

#[cfg(doc)]
use super::{mls, mls_backward};
use cuscratch_alloc::{Buffer, DeviceBuffer, ScratchBuffer, View};

/// Settings of [`mls`] and [`mls_backward`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct MlsOptions {
    /// The number of neighbours. The default is 8.
    pub k: usize,
    /// Also return the spatial gradient of the fit.
    pub field_gradient: bool,
    /// Use no constant that has a unit of length, so that a linear field is reproduced at any
    /// scale.
    ///
    /// Only the slopes are regularized, by `1e-8 h`. A query on a point is fitted like any other,
    /// unless `h` is 0.
    pub scale_free: bool,
    /// With H heads, queries are `(M, H)` and features `(N, H, channels)`, and each query fits the
    /// features of its own head. The queries' offsets count all M · H. The default is 1.
    pub heads: usize,
}

impl Default for MlsOptions {
    fn default() -> Self {
        Self { k: 8, field_gradient: false, scale_free: false, heads: 1 }
    }
}

impl MlsOptions {
    /// Sets [`Self::k`].
    #[must_use]
    pub fn with_k(self, k: usize) -> Self {
        Self { k, ..self }
    }

    /// Sets [`Self::field_gradient`].
    #[must_use]
    pub fn with_field_gradient(self) -> Self {
        Self { field_gradient: true, ..self }
    }

    /// Sets [`Self::scale_free`].
    #[must_use]
    pub fn scale_free(self) -> Self {
        Self { scale_free: true, ..self }
    }

    /// Sets [`Self::heads`].
    #[must_use]
    pub fn with_heads(self, heads: usize) -> Self {
        Self { heads, ..self }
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
pub struct MlsGradients<const D: usize, O: ScratchBuffer = DeviceBuffer> {
    /// `(N, channels)`. A GPU sums it by atomics, unless the context asks for
    /// [`Determinism`](cuscratch_alloc::Determinism).
    pub features: Buffer<f32, O>,
    /// One for each query.
    pub queries: Buffer<[f32; D], O>,
}
