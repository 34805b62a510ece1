//! What a norm is given.

use derive_setters::Setters;

/// Settings of a norm. Its type parameters say what holds the arrays: [views](crate::NormViews) or tensors.
///
/// Each channel becomes `(x - mean) / sqrt(variance + eps) * weight + bias`. A residual is added to that,
/// and a ReLU comes last. By default it only normalizes, by the rows' own statistics.
#[derive(Clone, Copy, Debug, Setters)]
#[setters(prefix = "with_", strip_option)]
#[non_exhaustive]
pub struct NormOptions<Parameter, Statistic, Rows, AllReduce> {
    /// The weight and the bias of each channel.
    #[setters(skip)]
    pub affine: Option<[Parameter; 2]>,
    /// The running mean and variance of each channel, of the weight's type. As in torch, the variance is
    /// the unbiased one, and fewer than two rows move neither.
    #[setters(skip)]
    pub running: Option<[Statistic; 2]>,
    /// Whether the running statistics are moved towards the rows' own, in place, as by default. If not,
    /// they are used in the place of those.
    #[setters(skip)]
    pub train: bool,
    /// The share that new statistics get in the running ones, from 0 to 1. The default is 0.1.
    pub momentum: f64,
    /// What is added to the variance. The default is 1e-5.
    pub eps: f64,
    /// What is added after the norm. It has the result's shape.
    #[setters(into)]
    pub residual: Option<Rows>,
    /// Whether a ReLU comes last.
    #[setters(bool)]
    pub relu: bool,
    /// With one, the rows' statistics span all processes. Each must make the same calls in the same order,
    /// even one that has no rows. Either pass calls it once, and the forward one twice for f64 features.
    pub all_reduce: Option<AllReduce>,
}

impl<P, S, R, A> Default for NormOptions<P, S, R, A> {
    fn default() -> Self {
        Self {
            affine: None,
            running: None,
            train: true,
            momentum: 0.1,
            eps: 1e-5,
            residual: None,
            relu: false,
            all_reduce: None,
        }
    }
}

impl<Parameter, Statistic, Rows, AllReduce> NormOptions<Parameter, Statistic, Rows, AllReduce> {
    /// Sets [`Self::affine`].
    #[must_use]
    pub fn with_affine(self, weight: impl Into<Parameter>, bias: impl Into<Parameter>) -> Self {
        Self { affine: Some([weight.into(), bias.into()]), ..self }
    }

    /// Sets [`Self::running`] and [`Self::train`].
    #[must_use]
    pub fn with_running(
        self,
        mean: impl Into<Statistic>,
        variance: impl Into<Statistic>,
        train: bool,
    ) -> Self {
        Self { running: Some([mean.into(), variance.into()]), train, ..self }
    }
}
