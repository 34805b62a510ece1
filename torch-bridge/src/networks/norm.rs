//! Batch norm and group norm.

use std::fmt::{self, Display};
use std::sync::Arc;

use cuscratch_alloc::{AnyBuffer, Buffer, Error, Features, Offsets, Result};
use cuscratch_kernel::Float;
use cuscratch_network::{self as network, NormViews, Statistic, Statistics};
use cuscratch_topology::{AnyGrids, AnyOffsets, Snapshot};
use tch::{Kind, Tensor};

use super::{KINDS, NormOptions};
use crate::call::{Call, Convert, Input, tensor};
use crate::shim::{Facts, attach};
use crate::{Element, Ops};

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

/// The tensors of a norm that gradients reach.
pub(super) fn variables<'a>(
    options: &NormOptions<'a>,
) -> impl Iterator<Item = &'a Tensor> + use<'a> {
    options.affine.into_iter().flatten().chain(options.residual)
}

/// Norms.
impl Ops {
    /// As [`network::batch_norm`], for `(rows, C)` features, which may be f64 too. Gradients reach
    /// them, the weight, the bias and the residual. Autograd keeps those, and not the result.
    ///
    /// ```
    /// # use cuscratch_torch::{NormOptions, Ops};
    /// # use tch::Tensor;
    /// let (x, skip) = (Tensor::from_slice2(&[[1f32], [3.0]]), Tensor::from_slice2(&[[0.5f32], [0.5]]));
    /// let options = NormOptions::default().with_eps(0.0).with_residual(&skip).with_relu();
    /// assert_eq!(Ops::new().batch_norm(&x, options)?, Tensor::from_slice2(&[[0f32], [1.5]]));
    /// # Ok::<(), cuscratch_alloc::Error>(())
    /// ```
    pub fn batch_norm(&self, features: &Tensor, options: NormOptions<'_>) -> Result<Tensor> {
        self.normalize(&self.beside("features", features)?, features, None, options)
    }

    /// As [`network::group_norm`], for `(rows, C)` features and the offsets of grids or points. Types and gradients are those
    /// of [`Self::batch_norm`]. torch's own `group_norm` would take each row for a member.
    pub fn group_norm<'a>(
        &self,
        offsets: impl Into<AnyOffsets<'a>>,
        features: &Tensor,
        groups: usize,
        options: NormOptions<'_>,
    ) -> Result<Tensor> {
        let (offsets, call) = (offsets.into(), self.beside("features", features)?);
        let members = match offsets.grids() {
            Some(grids) => Members::OfGrids(grids.snapshot(&self.over(grids)?.cx)?),
            None => Members::OfPoints(offsets.on_host().clone()),
        };
        self.normalize(&call, features, Some(Grouped { members, groups }), options)
    }

    fn normalize(
        &self,
        call: &Call,
        features: &Tensor,
        grouped: Option<Grouped>,
        options: NormOptions<'_>,
    ) -> Result<Tensor> {
        let (mut output, variables, pass) = NormPass::forward(call, features, grouped, options)?;
        let (ops, inputs) =
            (self.clone(), Vec::from_iter([features].into_iter().chain(&variables)));
        attach(&inputs, &inputs, &mut [&mut output], move |backward| {
            let (call, upstream) = backward.single(&ops)?;
            let (features, variables) = (&backward.saved[0], &backward.saved[1..]);
            let (for_features, others) = pass.backward(&call, features, variables, upstream)?;
            Ok([for_features].into_iter().chain(others).map(Some).collect())
        })?;
        Ok(output)
    }
}

/// What a group norm takes its statistics over.
pub(super) struct Grouped {
    members: Members,
    groups: usize,
}

enum Members {
    OfGrids(Snapshot),
    OfPoints(Offsets),
}

impl Grouped {
    fn offsets(&self) -> AnyOffsets<'_> {
        match &self.members {
            Members::OfGrids(grids) => AnyGrids::offsets(grids),
            Members::OfPoints(offsets) => offsets.into(),
        }
    }
}

/// What a backward pass knows, beside the tensors.
pub(super) struct NormPass {
    /// `None` for a batch norm.
    grouped: Option<Grouped>,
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
        grouped: Option<Grouped>,
        options: NormOptions<'_>,
    ) -> Result<(Tensor, Vec<Tensor>, Self)> {
        let kind = call.kind_of("features", features, KINDS)?;
        let residual =
            options.residual.map(|given| like_features(call, given, kind)).transpose()?;
        let mut options = options;
        options.residual = residual.as_ref();
        let operands = Operands::new(call, features, &options)?;
        let (output, statistics) =
            with_types!((kind, operands.norm.kind), operands.forward(grouped.as_ref()))?;
        let pass = Self {
            grouped,
            statistics,
            all_reduce: options.all_reduce.cloned(),
            has_affine: options.affine.is_some(),
            has_residual: residual.is_some(),
            eps: options.eps,
            relu: options.relu,
        };
        Ok((output, variables(&options).map(Tensor::shallow_clone).collect(), pass))
    }

    /// The gradient for the features, and those for the `variables` that the forward pass gave.
    pub(super) fn backward(
        &self,
        call: &Call,
        features: &Tensor,
        variables: &[Tensor],
        upstream: &Tensor,
    ) -> Result<(Tensor, Vec<Tensor>)> {
        let mut options = NormOptions::default().with_eps(self.eps);
        options.affine = self.has_affine.then(|| [&variables[0], &variables[1]]);
        options.residual = variables.last().filter(|_| self.has_residual);
        options.all_reduce = self.all_reduce.as_ref();
        options.relu = self.relu;
        let operands = Operands::new(call, features, &options)?;
        let kinds = (operands.features.kind, operands.norm.kind);
        with_types!(kinds, operands.backward(self, upstream))
    }
}

fn like_features(call: &Call, residual: &Tensor, kind: Kind) -> Result<Tensor> {
    call.kind_of("residual", residual, KINDS)?;
    residual.converted(kind)
}

/// The tensors of [`NormOptions`], with the right shapes and types.
pub(super) struct NormInputs<'a> {
    /// Of the parameters.
    pub(super) kind: Kind,
    affine: Option<[Input<'a>; 2]>,
    running: Option<[Input<'a>; 2]>,
    residual: Option<Input<'a>>,
    train: bool,
    momentum: f64,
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
        let &NormOptions { affine, running, residual, train, momentum, eps, relu, .. } = options;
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
        for given in running.into_iter().flatten().filter(|_| train) {
            if !Facts::of("running", given)?.is_plain {
                return Err(Error::invalid("running", "they must be contiguous to be moved"));
            }
        }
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
            momentum,
            eps,
            relu,
        })
    }

    pub(super) fn views<T: Float, W: Float>(&self) -> Result<NormViews<'_, T, W>> {
        let mut norm =
            network::NormOptions::default().with_eps(self.eps).with_momentum(self.momentum);
        norm.relu = self.relu;
        if let Some([weight, bias]) = &self.affine {
            norm = norm.with_affine(weight.view()?, bias.view()?);
        }
        if let Some([mean, variance]) = &self.running {
            // SAFETY: in training they are the tensors' own memory, which torch lets an operator write.
            let statistic = |view| unsafe { Statistic::from_view(view, self.train) };
            norm =
                norm.with_running(statistic(mean.view()?), statistic(variance.view()?), self.train);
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
    all_reduce: Option<Box<SumTotals<'a>>>,
}

type SumTotals<'a> = dyn Fn(&mut Buffer<f64, AnyBuffer>) -> Result<()> + Sync + 'a;

impl<'a> Operands<'a> {
    fn new(call: &'a Call, features: &Tensor, options: &NormOptions<'a>) -> Result<Self> {
        let features = call.input("features", features, KINDS)?;
        let channels = features.channels_after(&[features.shape.first().copied().unwrap_or(0)])?;
        let norm = NormInputs::new(call, options, features.kind, &features.shape)?;
        let all_reduce = options.all_reduce.map(|all_reduce| -> Box<SumTotals<'a>> {
            Box::new(move |totals| all_reduce.sum(call, totals))
        });
        Ok(Self { call, features, channels, norm, all_reduce })
    }

    fn views<T: Float, W: Float>(&self) -> Result<(Features<'_, T>, NormViews<'_, T, W>)> {
        let mut norm = self.norm.views()?;
        norm.all_reduce = self.all_reduce.as_deref().map(network::AllReduce);
        Ok((Features::new(self.features.view()?, self.channels), norm))
    }

    fn forward<T: Float + Element, W: Float>(
        &self,
        grouped: Option<&Grouped>,
    ) -> Result<(Tensor, Statistics)> {
        let (features, norm) = self.views::<T, W>()?;
        let found = match grouped {
            Some(by) => {
                network::group_norm(&self.call.cx, by.offsets(), features, by.groups, norm)?
            }
            None => network::batch_norm(&self.call.cx, features, norm)?,
        };
        Ok((tensor(found.values, &self.features.shape, &[])?, found.statistics))
    }

    fn backward<T: Float + Element, W: Float + Element>(
        &self,
        NormPass { grouped, statistics, .. }: &NormPass,
        upstream: &Tensor,
    ) -> Result<(Tensor, Vec<Tensor>)> {
        let ((features, norm), shape) = (self.views::<T, W>()?, &self.features.shape);
        let upstream = self.call.input("upstream", upstream, &[self.features.kind])?;
        let (cx, upstream) = (&self.call.cx, upstream.view()?);
        let found = match grouped {
            Some(by) => network::group_norm_backward(
                cx,
                by.offsets(),
                features,
                by.groups,
                norm,
                statistics,
                upstream,
            )?,
            None => network::batch_norm_backward(cx, features, norm, statistics, upstream)?,
        };
        let parameters = self.norm.affine.as_ref().map(|_| [found.weight, found.bias]);
        let parameters =
            parameters.into_iter().flatten().map(|of| tensor(of, &[self.channels], &[]));
        let residual = found.residual.map(|of| tensor(of, shape, &[]));
        Ok((
            tensor(found.features, shape, &[])?,
            parameters.chain(residual).collect::<Result<_>>()?,
        ))
    }
}
