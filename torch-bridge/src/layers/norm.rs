//! Batch norm as a layer.

use std::borrow::Borrow;

use cuscratch_alloc::{Error, Result};
use cuscratch_network::internal::check_channels;
use derive_setters::Setters;
use tch::Tensor;
use tch::nn::{Init, Path};

use super::{SparseModuleT, SparseTensor};
use crate::call::OrError;
use crate::{AllReduce, NormOptions};

/// Settings of [`batch_norm`].
#[derive(Clone, Debug, Setters)]
#[setters(prefix = "with_", strip_option)]
#[non_exhaustive]
pub struct BatchNormConfig {
    /// What is added to the variance. The default is 1e-5.
    pub eps: f64,
    /// The share that new statistics get in the running ones. The default is 0.1.
    pub momentum: f64,
    /// Whether it has a weight and a bias, as it does by default. They start at 1 and 0.
    pub affine: bool,
    /// With one, the statistics of training span all processes.
    pub all_reduce: Option<AllReduce>,
}

impl Default for BatchNormConfig {
    fn default() -> Self {
        let NormOptions { eps, momentum, .. } = NormOptions::default();
        Self { eps, momentum, affine: true, all_reduce: None }
    }
}

/// [`Ops::batch_norm`](crate::Ops::batch_norm) over all voxels of a batch. Made by [`batch_norm`].
#[derive(Debug)]
pub struct BatchNorm {
    /// `(C,)`, called `weight`.
    pub ws: Option<Tensor>,
    /// `(C,)`, called `bias`.
    pub bs: Option<Tensor>,
    /// `(C,)`
    pub running_mean: Tensor,
    /// `(C,)`
    pub running_var: Tensor,
    config: BatchNormConfig,
    relu: bool,
}

/// A batch norm whose variables are those of tch's `batch_norm1d`, so either loads the other's.
pub fn batch_norm<'a>(
    path: impl Borrow<Path<'a>>,
    channels: i64,
    config: BatchNormConfig,
) -> Result<BatchNorm> {
    check_channels("channels", channels)?;
    let (path, shape) = (path.borrow(), &[channels]);
    let [ws, bs] = affine(path, channels, config.affine)?;
    Ok(BatchNorm {
        ws,
        bs,
        running_mean: path.f_zeros_no_train("running_mean", shape).or_error()?,
        running_var: path.f_ones_no_train("running_var", shape).or_error()?,
        config,
        relu: false,
    })
}

/// A norm's weight and bias, if it has them.
pub(super) fn affine(path: &Path<'_>, channels: i64, exist: bool) -> Result<[Option<Tensor>; 2]> {
    let variable = |name, start| {
        exist.then(|| path.f_var(name, &[channels], Init::Const(start))).transpose().or_error()
    };
    Ok([variable("weight", 1.0)?, variable("bias", 0.0)?])
}

impl BatchNorm {
    /// The same with a ReLU last, in the same pass.
    #[must_use]
    pub fn with_relu(self) -> Self {
        Self { relu: true, ..self }
    }

    /// With `residual` added before any ReLU, in the same pass. It must be on the grid of `x`.
    pub fn forward_with_residual(
        &self,
        x: &SparseTensor,
        residual: &SparseTensor,
        train: bool,
    ) -> Result<SparseTensor> {
        self.run(
            x,
            self.options(x.features.size()[1], train)?
                .with_residual(residual.as_residual_on(x.grid())?),
        )
    }

    fn run(&self, x: &SparseTensor, options: NormOptions<'_>) -> Result<SparseTensor> {
        let features = x.ops.batch_norm(&x.features, options)?;
        Ok(x.followed_by(x.site.clone(), features))
    }

    pub(super) fn options(&self, channels: i64, train: bool) -> Result<NormOptions<'_>> {
        let own = self.running_mean.numel() as i64;
        if channels != own {
            let reason = format!("{channels} channels reach a batch norm of {own}");
            return Err(Error::invalid("x", reason));
        }
        let mut options = NormOptions::default()
            .with_running(&self.running_mean, &self.running_var, train)
            .with_momentum(self.config.momentum)
            .with_eps(self.config.eps);
        options.affine = self.ws.as_ref().zip(self.bs.as_ref()).map(Into::into);
        options.relu = self.relu;
        options.all_reduce = self.config.all_reduce.as_ref();
        Ok(options)
    }
}

impl SparseModuleT for BatchNorm {
    fn forward_t(&self, x: &SparseTensor, train: bool) -> Result<SparseTensor> {
        self.run(x, self.options(x.features.size()[1], train)?)
    }
}

impl SparseTensor {
    /// As many rows on another grid would be added to the wrong voxels.
    pub(super) fn as_residual_on(&self, grid: &crate::Grid) -> Result<&Tensor> {
        let reason = "it is on another grid than the result; bring it `onto` that, or use `add`";
        self.grid()
            .is(grid)
            .then_some(&self.features)
            .ok_or_else(|| Error::invalid("residual", reason))
    }
}
