//! Batch norm.

use std::fmt::{self, Display};
use std::sync::Arc;

use cuscratch_alloc::{AnyBuffer, Buffer, Error, Features, Result};
use cuscratch_network::{self as network, Float, Norm, Running, Statistics};
use tch::{Kind, Tensor};

use super::{KINDS, converted};
use crate::Ops;
use crate::call::{Call, Element, Input, tensor};
use crate::shim::{self, Facts, attach};

type SumInPlace = dyn Fn(&mut Tensor) -> Result<()> + Send + Sync;

/// Sums a tensor over all processes, so that a batch norm's statistics span them. Clones share it.
#[derive(Clone)]
pub struct AllReduce(Arc<SumInPlace>);

impl AllReduce {
    /// `sum` gets a short f64 tensor on the features' device, and must replace its elements by their
    /// sums, in the order of torch's current stream. A backward pass on a GPU calls it from autograd's
    /// thread for that GPU.
    pub fn new<E: Display>(
        sum: impl Fn(&mut Tensor) -> Result<(), E> + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(move |sums| sum(sums).map_err(|error| Error::invalid("all_reduce", error))))
    }

    fn sum(&self, call: &Call, totals: &mut Buffer<f64, AnyBuffer>) -> Result<()> {
        let mut sums = tensor(call.cx.upload(&*totals)?, &[totals.len()], &[])?;
        (self.0)(&mut sums)?;
        *totals =
            call.cx.scratch().upload(call.input("all_reduce", &sums, &[Kind::Double])?.view()?)?;
        Ok(())
    }
}

impl fmt::Debug for AllReduce {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("AllReduce")
    }
}

/// Settings of [`Ops::batch_norm`]. By default it only normalizes, by the rows' own statistics.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct NormOptions<'a> {
    /// The weight and the bias, each `(C,)`.
    pub affine: Option<[&'a Tensor; 2]>,
    /// The running mean and variance, each `(C,)` and of the weight's type.
    pub running: Option<[&'a Tensor; 2]>,
    /// Whether the running statistics are moved, in place. If not, they are used, and without any the
    /// rows' own are. The default is true.
    pub train: bool,
    /// The share that new statistics get in the running ones. The default is 0.1.
    pub momentum: f64,
    /// What is added to the variance. The default is 1e-5.
    pub eps: f64,
    /// What is added after the norm. It has the result's shape.
    pub residual: Option<&'a Tensor>,
    /// Whether a ReLU comes last.
    pub relu: bool,
    /// As [`Norm::with_all_reduce`].
    pub all_reduce: Option<&'a AllReduce>,
}

impl Default for NormOptions<'_> {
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

impl<'a> NormOptions<'a> {
    /// Sets [`Self::affine`].
    #[must_use]
    pub fn with_affine(self, weight: &'a Tensor, bias: &'a Tensor) -> Self {
        Self { affine: Some([weight, bias]), ..self }
    }

    /// Sets [`Self::running`] and [`Self::train`].
    #[must_use]
    pub fn with_running(self, mean: &'a Tensor, variance: &'a Tensor, train: bool) -> Self {
        Self { running: Some([mean, variance]), train, ..self }
    }

    /// Sets [`Self::momentum`].
    #[must_use]
    pub fn with_momentum(self, momentum: f64) -> Self {
        Self { momentum, ..self }
    }

    /// Sets [`Self::eps`].
    #[must_use]
    pub fn with_eps(self, eps: f64) -> Self {
        Self { eps, ..self }
    }

    /// Sets [`Self::residual`].
    #[must_use]
    pub fn with_residual(self, residual: &'a Tensor) -> Self {
        Self { residual: Some(residual), ..self }
    }

    /// Sets [`Self::relu`].
    #[must_use]
    pub fn with_relu(self, relu: bool) -> Self {
        Self { relu, ..self }
    }

    /// Sets [`Self::all_reduce`].
    #[must_use]
    pub fn with_all_reduce(self, all_reduce: &'a AllReduce) -> Self {
        Self { all_reduce: Some(all_reduce), ..self }
    }

    /// Those of its tensors that gradients reach.
    fn variables(&self) -> impl Iterator<Item = &'a Tensor> + use<'a> {
        self.affine.into_iter().flatten().chain(self.residual)
    }

    /// Into an operator on `inputs`.
    pub(super) fn can_be_folded(&self, inputs: &[&Tensor]) -> bool {
        let has_gradient = |tensor: &Tensor| tensor.defined() && tensor.requires_grad();
        let is_recorded = shim::records_gradients()
            && inputs.iter().copied().chain(self.variables()).any(has_gradient);
        self.running.is_some() && !self.train && !is_recorded
    }
}

/// Batch norm.
impl Ops {
    /// As [`network::batch_norm`], for `(rows, C)` features, which may be f64 too. Gradients reach
    /// them, the weight, the bias and the residual. Autograd keeps those, and not the result.
    ///
    /// ```
    /// # use cuscratch_torch::{NormOptions, Ops};
    /// # use tch::Tensor;
    /// let (x, skip) = (Tensor::from_slice2(&[[1f32], [3.0]]), Tensor::from_slice2(&[[0.5f32], [0.5]]));
    /// let options = NormOptions::default().with_eps(0.0).with_residual(&skip).with_relu(true);
    /// assert_eq!(Ops::new().batch_norm(&x, options)?, Tensor::from_slice2(&[[0f32], [1.5]]));
    /// # Ok::<(), cuscratch_alloc::Error>(())
    /// ```
    pub fn batch_norm(&self, features: &Tensor, options: NormOptions<'_>) -> Result<Tensor> {
        let call = self.beside("features", features)?;
        let (mut output, variables, pass) = NormPass::forward(&call, features, options)?;
        let (ops, inputs) =
            (self.clone(), Vec::from_iter([features].into_iter().chain(&variables)));
        attach(&inputs, &inputs, &mut [&mut output], move |backward| {
            let (call, upstream) = backward.single(&ops)?;
            pass.backward(&call, &backward.saved, upstream)
        })?;
        Ok(output)
    }
}

/// What a backward pass knows, beside the tensors.
pub(super) struct NormPass {
    statistics: Statistics,
    all_reduce: Option<AllReduce>,
    has_affine: bool,
    has_residual: bool,
    eps: f64,
    relu: bool,
}

impl NormPass {
    /// The result, which autograd does not know of yet, and the tensors beside the features that
    /// gradients reach.
    pub(super) fn forward(
        call: &Call,
        features: &Tensor,
        options: NormOptions<'_>,
    ) -> Result<(Tensor, Vec<Tensor>, Self)> {
        let kind = call.kind_of("features", features, KINDS)?;
        let residual =
            options.residual.map(|given| like_features(call, given, kind)).transpose()?;
        let options = NormOptions { residual: residual.as_ref(), ..options };
        let operands = Operands::new(call, features, &options)?;
        let (output, statistics) =
            with_types!((kind, operands.norm.kind), operands.forward(&options))?;
        let pass = Self {
            statistics,
            all_reduce: options.all_reduce.cloned(),
            has_affine: options.affine.is_some(),
            has_residual: residual.is_some(),
            eps: options.eps,
            relu: options.relu,
        };
        Ok((output, options.variables().map(Tensor::shallow_clone).collect(), pass))
    }

    /// The gradient for each of `saved`: the features, and then those other tensors.
    pub(super) fn backward(
        &self,
        call: &Call,
        saved: &[Tensor],
        upstream: &Tensor,
    ) -> Result<Vec<Option<Tensor>>> {
        let options = NormOptions {
            affine: self.has_affine.then(|| [&saved[1], &saved[2]]),
            residual: saved.last().filter(|_| self.has_residual),
            all_reduce: self.all_reduce.as_ref(),
            eps: self.eps,
            relu: self.relu,
            ..NormOptions::default()
        };
        let operands = Operands::new(call, &saved[0], &options)?;
        let kinds = (operands.features.kind, operands.norm.kind);
        with_types!(kinds, operands.backward(&self.statistics, upstream))
    }
}

fn like_features(call: &Call, residual: &Tensor, kind: Kind) -> Result<Tensor> {
    call.kind_of("residual", residual, KINDS)?;
    converted(residual, kind)
}

/// The tensors of [`NormOptions`], with the right shapes and types.
pub(super) struct NormInputs<'a> {
    /// Of the parameters.
    pub(super) kind: Kind,
    affine: Option<[Input<'a>; 2]>,
    running: Option<[Input<'a>; 2]>,
    residual: Option<Input<'a>>,
    train: bool,
    eps: f64,
    relu: bool,
}

impl<'a> NormInputs<'a> {
    /// For features of this type and shape.
    pub(super) fn new(
        call: &'a Call,
        options: &NormOptions<'_>,
        value: Kind,
        shape: &[usize],
    ) -> Result<Self> {
        let &NormOptions { affine, running, residual, train, eps, relu, .. } = options;
        let (mut kinds, channels) = (KINDS.to_vec(), shape.get(1).copied().unwrap_or(1));
        let mut parameter = |name, tensor: &Tensor| {
            let input = call.input(name, tensor, &kinds)?;
            kinds = vec![input.kind];
            input.check_shape(&[channels]).map(|()| input)
        };
        let mut pair = |names: [&'static str; 2], [first, second]: [&Tensor; 2]| -> Result<_> {
            Ok([parameter(names[0], first)?, parameter(names[1], second)?])
        };
        let affine = affine.map(|tensors| pair(["weight", "bias"], tensors)).transpose()?;
        let running =
            running.map(|tensors| pair(["running_mean", "running_var"], tensors)).transpose()?;
        let residual = residual.map(|residual| {
            let input = call.input("residual", &like_features(call, residual, value)?, &[])?;
            input.check_shape(shape).map(|()| input)
        });
        Ok(Self {
            kind: kinds[0],
            affine,
            running,
            residual: residual.transpose()?,
            train,
            eps,
            relu,
        })
    }

    pub(super) fn views<T: Float, W: Float>(&self) -> Result<Norm<'_, T, W>> {
        let mut norm = Norm::default().with_eps(self.eps).with_relu(self.relu);
        if let Some([weight, bias]) = &self.affine {
            norm = norm.with_affine(weight.view()?, bias.view()?);
        }
        if let Some([mean, variance]) = self.running.as_ref().filter(|_| !self.train) {
            norm = norm.with_statistics(mean.view()?, variance.view()?);
        }
        if let Some(residual) = &self.residual {
            norm = norm.with_residual(residual.view()?);
        }
        Ok(norm)
    }
}

struct Operands<'a> {
    call: &'a Call,
    features: Input<'a>,
    channels: usize,
    norm: NormInputs<'a>,
    all_reduce: Option<Box<network::AllReduce<'a>>>,
}

impl<'a> Operands<'a> {
    fn new(call: &'a Call, features: &Tensor, options: &NormOptions<'a>) -> Result<Self> {
        let features = call.input("features", features, KINDS)?;
        let channels = features.channels_after(&[features.shape.first().copied().unwrap_or(0)])?;
        let norm = NormInputs::new(call, options, features.kind, &features.shape)?;
        let all_reduce = options.all_reduce.map(|all_reduce| -> Box<network::AllReduce<'a>> {
            Box::new(move |totals| all_reduce.sum(call, totals))
        });
        Ok(Self { call, features, channels, norm, all_reduce })
    }

    fn views<T: Float, W: Float>(&self) -> Result<(Features<'_, T>, Norm<'_, T, W>)> {
        let norm = self.norm.views()?;
        let norm = self.all_reduce.as_deref().map_or(norm, |sum| norm.with_all_reduce(sum));
        Ok((Features::new(self.features.view()?, self.channels), norm))
    }

    fn forward<T: Float + Element, W: Float>(
        &self,
        options: &NormOptions<'_>,
    ) -> Result<(Tensor, Statistics)> {
        let running =
            self.norm.running.as_ref().filter(|_| options.train).map(|[mean, variance]| {
                for given in options.running.into_iter().flatten() {
                    if !Facts::of("running_mean", given)?.is_plain {
                        return Err(Error::invalid(
                            "running",
                            "they must be contiguous to be moved",
                        ));
                    }
                }
                // SAFETY: they are the tensors' own memory.
                Ok(unsafe { Running::from_views(mean.view()?, variance.view()?, options.momentum) })
            });
        let (features, norm) = self.views::<T, W>()?;
        let found = network::batch_norm(&self.call.cx, features, norm, running.transpose()?)?;
        Ok((tensor(found.values, &self.features.shape, &[])?, found.statistics))
    }

    fn backward<T: Float + Element, W: Float + Element>(
        &self,
        statistics: &Statistics,
        upstream: &Tensor,
    ) -> Result<Vec<Option<Tensor>>> {
        let ((features, norm), shape) = (self.views::<T, W>()?, &self.features.shape);
        let upstream = self.call.input("upstream", upstream, &[self.features.kind])?;
        let found = network::batch_norm_backward(
            &self.call.cx,
            features,
            norm,
            statistics,
            upstream.view()?,
        )?;
        let parameters = self.norm.affine.as_ref().map(|_| [found.weight, found.bias]);
        let parameters =
            parameters.into_iter().flatten().map(|of| tensor(of, &[self.channels], &[]));
        let residual = found.residual.map(|of| tensor(of, shape, &[]));
        let all =
            [tensor(found.features, shape, &[])].into_iter().chain(parameters).chain(residual);
        all.map(|gradient| gradient.map(Some)).collect()
    }
}
