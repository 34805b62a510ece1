//! Convolution and its transpose.

use cuscratch_alloc::{AnyBuffer, Buffer, Error, Features, Result};
use cuscratch_kernel::Float;
use cuscratch_network::{self as network, ConvViews, Direction, Filter, Wanted};
use tch::{Kind, Tensor};

use super::norm::{NormInputs, NormPass, variables};
use super::{ConvOptions, KINDS, KernelMap, NormOptions};
use crate::call::{Call, Convert, Input, tensor};
use crate::shim::{self, attach, is_recorded};
use crate::{Element, Ops, TorchBuffer};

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

    /// [`Self::conv`] with a bias, groups, a norm or a [`Direction`], which has the weight's shape.
    ///
    /// A norm in evaluation, where no gradient is wanted, costs nothing. Any other is [`Self::batch_norm`].
    pub fn conv_with(
        &self,
        map: &KernelMap,
        features: &Tensor,
        weight: &Tensor,
        options: ConvOptions<'_>,
    ) -> Result<Tensor> {
        self.convolve(map.erase(), features, weight, options, false)?.converted(features.kind())
    }

    /// [`Self::conv`] over the same map backwards: `(source rows, out)` from `(target rows, in)` features.
    /// `weight` is `(in, out, Kx, Ky, Kz)`.
    pub fn conv_transpose(
        &self,
        map: &KernelMap,
        features: &Tensor,
        weight: &Tensor,
    ) -> Result<Tensor> {
        self.conv_with(
            map,
            features,
            weight,
            ConvOptions::default().with_direction(Direction::Transposed),
        )
    }

    /// The result has the type that it was computed in. No gradient may be due if a transposed weight
    /// `has_outputs_first`.
    pub(crate) fn convolve(
        &self,
        map: network::KernelMap<AnyBuffer>,
        features: &Tensor,
        weight: &Tensor,
        options: ConvOptions<'_>,
        has_outputs_first: bool,
    ) -> Result<Tensor> {
        let call = self.on(map.device())?;
        let inputs = Inputs::cast(&call, features, weight, options.bias)?;
        let tf32 = options.tf32 || shim::allows_tf32()?;
        let layer = Layer {
            map,
            direction: options.direction,
            groups: options.groups,
            tf32,
            has_outputs_first,
        };
        let operands = Operands::new(&call, &layer, &inputs)?;

        if let Some(norm) = operands.foldable(options.norm, &inputs)? {
            return with_types!(operands.kinds(), operands.forward(Some(&norm)));
        }
        if is_recorded(&[weight]) {
            // Now, so that the backward pass never waits.
            layer.map.pairs()?;
        }
        let convolved = with_types!(operands.kinds(), operands.forward(None))?;
        match options.norm {
            None => self.record(layer, &inputs, convolved),
            Some(norm) => self.normalize_and_record(&call, layer, &inputs, &convolved, norm),
        }
    }

    fn record(&self, layer: Layer, inputs: &Inputs, mut convolved: Tensor) -> Result<Tensor> {
        let (ops, inputs) = (self.clone(), inputs.list());
        attach(&inputs, &inputs, &mut [&mut convolved], move |backward| {
            let (call, upstream) = backward.single(&ops)?;
            layer.backward(&call, &backward.saved, &backward.is_needed, upstream)
        })?;
        Ok(convolved)
    }

    /// The two share a node of autograd, which on small inputs costs as much as their kernels.
    fn normalize_and_record(
        &self,
        call: &Call,
        layer: Layer,
        inputs: &Inputs,
        convolved: &Tensor,
        norm: NormOptions<'_>,
    ) -> Result<Tensor> {
        let (mut output, of_norm, norm) = NormPass::forward(call, convolved, None, norm)?;
        let (ops, of_conv) = (self.clone(), inputs.list());
        let conv_len = of_conv.len();
        let inputs = Vec::from_iter(of_conv.into_iter().chain(&of_norm));
        let saved = [&[convolved], &inputs[..]].concat();
        attach(&inputs, &saved, &mut [&mut output], move |backward| {
            let (call, upstream) = backward.single(&ops)?;
            let (convolved, inputs) = (&backward.saved[0], &backward.saved[1..]);
            let (of_conv, of_norm) = inputs.split_at(conv_len);
            let (between, for_norm) = norm.backward(&call, convolved, of_norm, upstream)?;
            let mut gradients = layer.backward(&call, of_conv, &backward.is_needed, &between)?;
            gradients.extend(for_norm.into_iter().map(Some));
            Ok(gradients)
        })?;
        Ok(output)
    }
}

/// A convolution's own tensors.
struct Inputs {
    features: Tensor,
    weight: Tensor,
    bias: Option<Tensor>,
}

impl Inputs {
    /// With the features in the type that is computed in, and the bias in the weight's.
    fn cast(
        call: &Call,
        features: &Tensor,
        weight: &Tensor,
        bias: Option<&Tensor>,
    ) -> Result<Self> {
        let kind = super::computed_in(call, "features", features)?;
        let of_weight = call.kind_of("weight", weight, KINDS)?;
        let cast_bias = |bias: &Tensor| {
            call.kind_of("bias", bias, KINDS).and_then(|_| bias.converted(of_weight))
        };
        Ok(Self {
            features: features.converted(kind)?,
            weight: weight.shallow_clone(),
            bias: bias.map(cast_bias).transpose()?,
        })
    }

    /// In the order in which autograd knows them.
    fn list(&self) -> Vec<&Tensor> {
        [&self.features, &self.weight].into_iter().chain(&self.bias).collect()
    }

    fn from_list(list: &[Tensor]) -> Self {
        let (features, weight) = (list[0].shallow_clone(), list[1].shallow_clone());
        Self { features, weight, bias: list.get(2).map(Tensor::shallow_clone) }
    }
}

/// What both passes know, beside the tensors.
struct Layer {
    map: network::KernelMap<AnyBuffer>,
    direction: Direction,
    groups: usize,
    tf32: bool,
    has_outputs_first: bool,
}

impl Layer {
    /// A gradient for each of `inputs` that `is_needed`. Both are in the order of [`Inputs::list`].
    fn backward(
        &self,
        call: &Call,
        inputs: &[Tensor],
        is_needed: &[bool],
        upstream: &Tensor,
    ) -> Result<Vec<Option<Tensor>>> {
        let wanted = Wanted::default()
            .with_features(is_needed[0])
            .with_weight(is_needed[1])
            .with_bias(inputs.len() > 2 && is_needed[2]);
        let operands = Operands::new(call, self, &Inputs::from_list(inputs))?;
        let gradients = with_types!(operands.kinds(), operands.backward(upstream, wanted))?;
        Ok(gradients.into_iter().take(inputs.len()).collect())
    }
}

/// Tensors whose shapes fit the layer.
struct Operands<'a> {
    call: &'a Call,
    layer: &'a Layer,
    features: Input<'a>,
    weight: Input<'a>,
    bias: Option<Input<'a>>,
    channels: usize,
    output_shape: [usize; 2],
}

impl<'a> Operands<'a> {
    fn new(call: &'a Call, layer: &'a Layer, inputs: &Inputs) -> Result<Self> {
        let features = call.input("features", &inputs.features, KINDS)?;
        let weight = call.input("weight", &inputs.weight, KINDS)?;
        let bias = inputs.bias.as_ref().map(|bias| call.input("bias", bias, KINDS)).transpose()?;

        let Layer { map, groups, .. } = layer;
        let (rows_in, rows_out) = match layer.direction {
            Direction::Forward => (map.source_rows(), map.target_rows()),
            Direction::Transposed => (map.target_rows(), map.source_rows()),
        };
        let channels = features.channels_after(&[rows_in])?;
        if *groups == 0 || channels % groups > 0 {
            return Err(Error::invalid(
                "groups",
                format!("{channels} channels cannot be split into {groups}"),
            ));
        }
        let (kernel, in_group) =
            (map.geometry().kernel().map(|side| side as usize), channels / groups);
        let layout = if layer.has_outputs_first { Direction::Forward } else { layer.direction };
        let outputs = match (layout, &weight.shape[..]) {
            (Direction::Forward, [outputs, inputs, taps @ ..])
                if *inputs == in_group && taps == kernel =>
            {
                *outputs
            }
            (Direction::Transposed, [inputs, outputs, taps @ ..])
                if *inputs == channels && taps == kernel =>
            {
                outputs.saturating_mul(*groups)
            }
            (Direction::Forward, _) => {
                return Err(weight.wrong_shape(format!("[out, {in_group}] and then {kernel:?}")));
            }
            (Direction::Transposed, _) => {
                return Err(
                    weight.wrong_shape(format!("[{channels}, out / groups] and then {kernel:?}"))
                );
            }
        };
        bias.as_ref().map_or(Ok(()), |bias| bias.check_shape(&[outputs]))?;
        Ok(Self {
            call,
            layer,
            features,
            weight,
            bias,
            channels,
            output_shape: [rows_out, outputs],
        })
    }

    fn kinds(&self) -> (Kind, Kind) {
        (self.features.kind, self.weight.kind)
    }

    /// The norm, if the convolution's own kernel can apply it.
    fn foldable(
        &self,
        norm: Option<NormOptions<'_>>,
        inputs: &Inputs,
    ) -> Result<Option<NormInputs<'a>>> {
        let Some(norm) = norm.filter(|norm| norm.running.is_some() && !norm.train) else {
            return Ok(None);
        };
        if is_recorded(&Vec::from_iter(inputs.list().into_iter().chain(variables(&norm)))) {
            return Ok(None);
        }
        let norm = NormInputs::new(self.call, &norm, self.features.kind, &self.output_shape)?;
        Ok((norm.kind == self.weight.kind).then_some(norm))
    }

    fn features<T: Float>(&self) -> Result<Features<'_, T>> {
        Ok(Features::new(self.features.view()?, self.channels))
    }

    fn filter<W: Float>(&self) -> Result<Filter<'_, W>> {
        let filter = Filter::new(self.weight.view()?, self.output_shape[1]);
        Ok(if self.layer.has_outputs_first { filter.with_outputs_first() } else { filter })
    }

    fn options<T: Float, W: Float>(&self) -> Result<ConvViews<'_, T, W>> {
        let &Layer { direction, groups, tf32, .. } = self.layer;
        let mut options =
            network::ConvOptions::default().with_direction(direction).with_groups(groups);
        options.tf32 = tf32;
        options.bias = self.bias.as_ref().map(Input::view).transpose()?;
        Ok(options)
    }

    fn forward<T: Float + Element, W: Float>(
        &self,
        norm: Option<&NormInputs<'_>>,
    ) -> Result<Tensor> {
        let mut options = self.options::<T, W>()?;
        options.norm = norm.map(NormInputs::views).transpose()?;
        let result = network::conv(
            &self.call.cx,
            &self.layer.map,
            self.features()?,
            self.filter()?,
            options,
        )?;
        tensor(result, &self.output_shape, &[])
    }

    fn backward<T: Float + Element, W: Float + Element>(
        &self,
        upstream: &Tensor,
        wanted: Wanted,
    ) -> Result<[Option<Tensor>; 3]> {
        fn shaped<E: Element>(
            found: Option<Buffer<E, TorchBuffer>>,
            shape: &[usize],
        ) -> Result<Option<Tensor>> {
            found.map(|found| tensor(found, shape, &[])).transpose()
        }

        let upstream = self.call.input("upstream", upstream, &[self.features.kind])?;
        let found = network::conv_backward(
            &self.call.cx,
            &self.layer.map,
            self.features()?,
            self.filter()?,
            self.options::<T, W>()?,
            upstream.view()?,
            wanted,
        )?;
        Ok([
            shaped(found.features, &self.features.shape)?,
            shaped(found.weight, &self.weight.shape)?,
            shaped(found.bias, &self.output_shape[1..])?,
        ])
    }
}
