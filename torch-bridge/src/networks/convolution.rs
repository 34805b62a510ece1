//! Convolution and its transpose.

use cuscratch_alloc::{Buffer, Error, Features, Result};
use cuscratch_network::{self as network, Filter, Float, Wanted};
use tch::{Kind, Tensor};

use super::norm::{NormInputs, NormPass};
use super::{KINDS, KernelMap, NormOptions, converted};
use crate::call::{Call, Element, Input, tensor};
use crate::shim::{self, attach};
use crate::{Ops, TorchBuffer};

/// Settings of [`Ops::conv_with`] and [`Ops::conv_transpose_with`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ConvOptions<'a> {
    /// `(out,)`, to add to each row of the result. By default there is none.
    pub bias: Option<&'a Tensor>,
    /// The number of groups of channels that do not mix. The default is 1.
    pub groups: usize,
    /// A batch norm of the result. By default there is none.
    ///
    /// In evaluation, where no gradient is wanted, it is [folded](network::conv_normalized) into the
    /// convolution and costs nothing. Otherwise it is [`Ops::batch_norm`].
    pub norm: Option<NormOptions<'a>>,
}

impl Default for ConvOptions<'_> {
    fn default() -> Self {
        Self { bias: None, groups: 1, norm: None }
    }
}

impl<'a> ConvOptions<'a> {
    /// Sets [`Self::bias`].
    #[must_use]
    pub fn with_bias(self, bias: &'a Tensor) -> Self {
        Self { bias: Some(bias), ..self }
    }

    /// Sets [`Self::groups`].
    #[must_use]
    pub fn with_groups(self, groups: usize) -> Self {
        Self { groups, ..self }
    }

    /// Sets [`Self::norm`].
    #[must_use]
    pub fn with_norm(self, norm: NormOptions<'a>) -> Self {
        Self { norm: Some(norm), ..self }
    }
}

/// Sparse convolution.
impl Ops {
    /// As [`network::conv`]: `(target rows, out)` from `(source rows, in)` features. `weight` is
    /// `(out, in, Kx, Ky, Kz)`. Gradients reach both tensors, and autograd
    /// keeps nothing else.
    ///
    /// It computes in the features' type, which may be f64 too, or under autocast in that type. The
    /// result has the features' type either way. f32 runs as TF32 if torch's switch for matrix
    /// products [allows that](crate::allow_tf32).
    ///
    /// ```
    /// # use cuscratch_topology::Transform;
    /// # use tch::{Tensor, kind::FLOAT_CPU};
    /// # let ops = cuscratch_torch::Ops::new();
    /// let fine = ops.from_points(&Tensor::rand([500, 3], FLOAT_CPU), Transform::new(0.1, 0.0)?)?;
    /// let map = ops.kernel_map(&fine, &ops.conv_grid(&fine, 2, 2)?, 2, 2)?;
    /// let features = Tensor::rand([fine.voxel_count() as i64, 4], FLOAT_CPU);
    /// let weight = Tensor::rand([8, 4, 2, 2, 2], FLOAT_CPU);
    /// let down = ops.conv(&map, &features, &weight)?;
    /// assert_eq!(ops.conv_transpose(&map, &down, &weight)?.size(), features.size());
    /// # Ok::<(), cuscratch_alloc::Error>(())
    /// ```
    pub fn conv(&self, map: &KernelMap, features: &Tensor, weight: &Tensor) -> Result<Tensor> {
        self.conv_with(map, features, weight, ConvOptions::default())
    }

    /// [`Self::conv`] with a bias, groups or a norm. `weight` is `(out, in / groups, Kx, Ky, Kz)`.
    pub fn conv_with(
        &self,
        map: &KernelMap,
        features: &Tensor,
        weight: &Tensor,
        options: ConvOptions<'_>,
    ) -> Result<Tensor> {
        let result = self.convolve(Direction::ToTarget, map, features, weight, options)?;
        converted(&result, features.kind())
    }

    /// As [`network::conv_transpose`]: `(source rows, out)` from `(target rows, in)` features, over
    /// the same map backwards. `weight` is `(in, out, Kx, Ky, Kz)`. Otherwise it is as [`Self::conv`].
    pub fn conv_transpose(
        &self,
        map: &KernelMap,
        features: &Tensor,
        weight: &Tensor,
    ) -> Result<Tensor> {
        self.conv_transpose_with(map, features, weight, ConvOptions::default())
    }

    /// [`Self::conv_transpose`] with a bias, groups or a norm. `weight` is
    /// `(in, out / groups, Kx, Ky, Kz)`.
    pub fn conv_transpose_with(
        &self,
        map: &KernelMap,
        features: &Tensor,
        weight: &Tensor,
        options: ConvOptions<'_>,
    ) -> Result<Tensor> {
        let result = self.convolve(Direction::ToSource, map, features, weight, options)?;
        converted(&result, features.kind())
    }

    /// The result has the type that it was computed in.
    pub(crate) fn convolve(
        &self,
        direction: Direction,
        map: &KernelMap,
        features: &Tensor,
        weight: &Tensor,
        ConvOptions { bias, groups, norm }: ConvOptions<'_>,
    ) -> Result<Tensor> {
        let call = self.on(map.0.device())?;
        let kind = call.kind_of("features", features, KINDS)?;
        let computed = shim::autocast_kind(call.cx.device())?.filter(|_| kind != Kind::Double);
        let features = converted(features, computed.unwrap_or(kind))?;
        let bias = bias.map(|bias| {
            call.kind_of("bias", bias, KINDS)?;
            converted(bias, call.kind_of("weight", weight, KINDS)?)
        });
        let bias = bias.transpose()?;
        let inputs = Vec::from_iter([&features, weight].into_iter().chain(&bias));

        let layer =
            Layer { map: map.clone(), direction, groups, allows_tf32: shim::allows_tf32()? };
        let operands = Operands::new(&call, &layer, &inputs)?;
        let kinds = (operands.features.kind, operands.weight.kind);
        if let Some(norm) = norm.filter(|norm| norm.can_be_folded(&inputs)) {
            let norm = NormInputs::new(&call, &norm, kinds.0, &operands.output_shape)?;
            if norm.kind == kinds.1 {
                return with_types!(kinds, operands.forward(Some(&norm)));
            }
        }
        let convolved = with_types!(kinds, operands.forward(None))?;

        // The two share a node of autograd, which on small inputs costs as much as their kernels.
        let (mut output, variables, pass) = match norm {
            Some(norm) => {
                NormPass::forward(&call, &convolved, norm).map(|(a, b, pass)| (a, b, Some(pass)))?
            }
            None => (convolved.shallow_clone(), Vec::new(), None),
        };
        let (ops, own) = (self.clone(), inputs.len());
        let of_norm = pass.as_ref().map(|_| &convolved).into_iter().chain(&variables);
        let saved = Vec::from_iter(inputs.iter().copied().chain(of_norm));
        let inputs = Vec::from_iter(inputs.into_iter().chain(&variables));
        attach(&inputs, &saved, &mut [&mut output], move |backward| {
            let ((call, upstream), (saved, of_norm)) =
                (backward.single(&ops)?, backward.saved.split_at(own));
            let through =
                pass.as_ref().map(|pass| pass.backward(&call, of_norm, upstream)).transpose()?;
            let mut through = through.into_iter().flatten();
            let upstream = through.next().flatten().unwrap_or_else(|| upstream.shallow_clone());
            let operands = Operands::new(&call, &layer, &Vec::from_iter(saved))?;
            let gradients =
                with_types!(kinds, operands.backward(&upstream, &backward.is_needed[..own]))?;
            Ok(gradients.into_iter().take(own).chain(through).collect())
        })?;
        Ok(output)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Direction {
    ToTarget,
    ToSource,
}

/// What both passes know, beside the tensors.
struct Layer {
    map: KernelMap,
    direction: Direction,
    groups: usize,
    allows_tf32: bool,
}

/// Tensors whose shapes fit the layer.
struct Operands<'a> {
    call: &'a Call,
    layer: &'a Layer,
    features: Input<'a>,
    weight: Input<'a>,
    bias: Option<Input<'a>>,
    inputs: usize,
    output_shape: [usize; 2],
}

impl<'a> Operands<'a> {
    /// From the features, the weight, and the bias if there is one.
    fn new(call: &'a Call, layer: &'a Layer, tensors: &[&Tensor]) -> Result<Self> {
        let features = call.input("features", tensors[0], KINDS)?;
        let weight = call.input("weight", tensors[1], KINDS)?;
        let bias = tensors.get(2).map(|bias| call.input("bias", bias, KINDS)).transpose()?;

        let (map, groups) = (&layer.map.0, layer.groups);
        let (rows_in, rows_out, axis) = match layer.direction {
            Direction::ToTarget => (map.source_rows(), map.target_rows(), 1),
            Direction::ToSource => (map.target_rows(), map.source_rows(), 0),
        };
        let inputs = features.channels_after(&[rows_in])?;
        if groups == 0 || inputs % groups > 0 {
            return Err(Error::invalid(
                "groups",
                format!("{inputs} channels cannot be split into {groups}"),
            ));
        }
        let (sides, per_group) = (map.geometry().kernel().map(|side| side as usize), [1, groups]);
        let expected = inputs / per_group[axis];
        if weight.shape.len() != 5 || weight.shape[axis] != expected || weight.shape[2..] != sides {
            return Err(
                weight.wrong_shape(format!("{expected} on axis {axis} and {sides:?} after axis 1"))
            );
        }
        let outputs = weight.shape[1 - axis].saturating_mul(per_group[1 - axis]);
        bias.as_ref().map_or(Ok(()), |bias| bias.check_shape(&[outputs]))?;
        Ok(Self { call, layer, features, weight, bias, inputs, output_shape: [rows_out, outputs] })
    }

    fn views<T: Float, W: Float>(&self) -> Result<(Features<'_, T>, Filter<'_, W>)> {
        let mut filter = Filter::new(self.weight.view()?, self.output_shape[1])
            .with_groups(self.layer.groups)
            .with_tf32(self.layer.allows_tf32);
        if let Some(bias) = &self.bias {
            filter = filter.with_bias(bias.view()?);
        }
        Ok((Features::new(self.features.view()?, self.inputs), filter))
    }

    fn forward<T: Float + Element, W: Float>(
        &self,
        norm: Option<&NormInputs<'_>>,
    ) -> Result<Tensor> {
        let (cx, map, (features, filter)) =
            (&self.call.cx, &*self.layer.map.0, self.views::<T, W>()?);
        let result = match (self.layer.direction, norm.map(NormInputs::views).transpose()?) {
            (Direction::ToTarget, None) => network::conv(cx, map, features, filter)?,
            (Direction::ToSource, None) => network::conv_transpose(cx, map, features, filter)?,
            (Direction::ToTarget, Some(norm)) => {
                network::conv_normalized(cx, map, features, filter, norm)?
            }
            (Direction::ToSource, Some(norm)) => {
                network::conv_transpose_normalized(cx, map, features, filter, norm)?
            }
        };
        tensor(result, &self.output_shape, &[])
    }

    fn backward<T: Float + Element, W: Float + Element>(
        &self,
        upstream: &Tensor,
        is_needed: &[bool],
    ) -> Result<Vec<Option<Tensor>>> {
        fn shaped<E: Element>(
            found: Option<Buffer<E, TorchBuffer>>,
            shape: &[usize],
        ) -> Result<Option<Tensor>> {
            found.map(|found| tensor(found, shape, &[])).transpose()
        }

        let (cx, map, (features, filter)) =
            (&self.call.cx, &*self.layer.map.0, self.views::<T, W>()?);
        let upstream = self.call.input("upstream", upstream, &[self.features.kind])?;
        let wanted = Wanted::default()
            .with_features(is_needed[0])
            .with_weight(is_needed[1])
            .with_bias(is_needed.get(2) == Some(&true));
        let pass = match self.layer.direction {
            Direction::ToTarget => network::conv_backward,
            Direction::ToSource => network::conv_transpose_backward,
        };
        let found = pass(cx, map, features, filter, upstream.view()?, wanted)?;
        Ok(vec![
            shaped(found.features, &self.features.shape)?,
            shaped(found.weight, &self.weight.shape)?,
            shaped(found.bias, &self.output_shape[1..])?,
        ])
    }
}
